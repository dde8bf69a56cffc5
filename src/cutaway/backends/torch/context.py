"""The state that all modules share during one forward pass."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from cutaway.backends.torch.cache import TorchCache


class Finished(Exception):  # noqa: N818
    """Raised to skip the rest of a forward pass, once every wanted value has been observed."""


@dataclass
class Context:
    """What boxes need besides the value that flows into them. Ids are batch × tokens."""

    tokens: Tensor
    positions: Tensor
    segments: Tensor
    # Each token's document number. A token attends only within its document. None makes each row one
    # document.
    documents: Tensor | None = None
    # For rows that hold several documents: the indices of each one's "first" and "last" token, in the
    # flattened batch.
    picks: Mapping[str, Tensor] | None = None
    # For a packed step, whose batch is one row: each sequence's columns, and its cache.
    spans: list[tuple[slice, TorchCache | None]] = field(default_factory=list)
    # Called with the value of each box in `watched`; what it returns takes that value's place.
    watched: Collection[str] = ()
    observe: Callable[[str, Tensor], Tensor] = lambda path, value: value
    # Set by `observe` once it has seen enough. The groups that end there still return, so their hooks fire.
    finished: bool = False
    # Inside a Mixture: the chosen experts, batch × tokens × active.
    chosen: Tensor = field(default_factory=lambda: torch.empty(0))

    def stop_if_finished(self) -> None:
        if self.finished:
            raise Finished

    def seen(self, path: str, value: Tensor) -> Tensor:
        return self.observe(path, value) if path in self.watched else value
