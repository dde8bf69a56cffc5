"""The side inputs of one forward pass, and the KV cache."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import torch
from torch import Tensor


class TorchCache:
    """One sequence's keys and values, for each attention by path."""

    def __init__(self, capacity: int) -> None:
        self.length = 0
        self._capacity = capacity
        self._held: dict[str, Tensor] = {}  # 2 × 1 × kv_heads × capacity × head_size

    @property
    def nbytes(self) -> int:
        return sum(held.nbytes for held in self._held.values())

    def extend(self, path: str, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Store the new tokens' keys and values, and return those of every token so far."""
        end = self.length + key.shape[2]
        old = self._held.get(path)
        if old is None or old.shape[3] < end:
            room = max(end, self._capacity if old is None else 2 * old.shape[3])
            self._held[path] = key.new_empty(2, *key.shape[:2], room, key.shape[3])
            if old is not None:
                self._held[path][..., : self.length, :] = old[..., : self.length, :]
        held = self._held[path]
        held[0, :, :, self.length : end], held[1, :, :, self.length : end] = key, value
        return held[0, :, :, :end], held[1, :, :, :end]


@dataclass
class Context:
    """What boxes need besides the value that flows into them. Ids are batch × tokens."""

    tokens: Tensor
    positions: Tensor
    segments: Tensor
    # Tokens attend only to those of their own document. None is one document a row.
    documents: Tensor | None = None
    # For a packed step, whose batch is one row: each sequence's columns, and its cache.
    spans: list[tuple[slice, TorchCache | None]] = field(default_factory=list)
    # Called with the value of each box in `watched`; what it returns takes that value's place.
    watched: Collection[str] = ()
    observe: Callable[[str, Tensor], Tensor] = lambda path, value: value
    # Inside a Mixture: the chosen experts, batch × tokens × active.
    chosen: Tensor = field(default_factory=lambda: torch.empty(0))

    def seen(self, path: str, value: Tensor) -> Tensor:
        return self.observe(path, value) if path in self.watched else value
