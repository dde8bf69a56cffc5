"""The side inputs of one forward pass."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from cutaway.backends.torch.cache import TorchCache


class Finished(Exception):  # noqa: N818
    """Everything that was asked for has been seen, so the rest of the pass is skipped."""


@dataclass
class Context:
    """What boxes need besides the value that flows into them. Ids are batch × tokens."""

    tokens: Tensor
    positions: Tensor
    segments: Tensor
    # Tokens attend only to those of their own document. None is one document a row.
    documents: Tensor | None = None
    # Where rows hold several documents: the places of their "first" and "last" tokens, through all rows.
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
