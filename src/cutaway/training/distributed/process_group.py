"""The torch.distributed process group. Without torchrun it has one rank."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import distributed

from cutaway.backends.torch.devices import checked_device
from cutaway.errors import CutawayError

Result = TypeVar("Result")

_PATIENCE = timedelta(days=1)  # for the leader, which may be preparing a large corpus


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1
    group: Any = None  # for small messages, on the CPU

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def all_gather(self, *numbers: float) -> NDArray[np.float64]:
        """Every rank's numbers: ranks × numbers."""
        if self.size == 1:
            return np.array([numbers], np.float64)
        table = torch.zeros(self.size, len(numbers), dtype=torch.float64)
        table[self.rank] = torch.tensor(numbers, dtype=torch.float64)
        distributed.all_reduce(table, group=self.group)
        return table.numpy()

    def on_rank_zero(self, work: Callable[[], Result]) -> Result:
        """Rank 0 does the work. Every rank gets its result, or its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome = [work()]
            except CutawayError as error:
                outcome = [error]
        distributed.broadcast_object_list(outcome, 0, self.group)
        if isinstance(outcome[0], CutawayError):
            raise outcome[0]
        return outcome[0]  # type: ignore[no-any-return]


@contextmanager
def join_process_group(device_name: str | None) -> Iterator[ProcessGroup]:
    name = device_name or ("cuda" if torch.cuda.is_available() else "cpu")
    launched = "RANK" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    if name.startswith("cuda:") and os.environ.get("LOCAL_WORLD_SIZE", "1") != "1":
        raise CutawayError(f"Every rank would use {name}. Pass --device cuda, so that each takes its own.")
    device = checked_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    joined = distributed.is_available() and distributed.is_initialized()
    if not joined and not launched:
        yield ProcessGroup(device)
        return
    if not joined:
        try:
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        except (ValueError, RuntimeError) as error:
            raise CutawayError(
                f"RANK and WORLD_SIZE are set, but the ranks cannot meet: {error}. Start them with torchrun."
            ) from None
    try:
        group = distributed.new_group(backend="gloo", timeout=_PATIENCE)
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size(), group)
    finally:
        if not joined:
            distributed.destroy_process_group()
