"""Declares what a layer keeps between the steps of generation, for the backends, costs and pictures."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from cutaway.architecture.shapes import Shape, volume

_BYTES = {"float32": 4}


@dataclass(frozen=True)
class LayerCache:
    """One layer's part of a sequence's KV cache.

    Attributes:
        kind: Later tokens read all of a "growing" cache, but only the last `window` tokens of a "windowed"
            one. The backends store every token of both kinds, so that a cache can be truncated to any length.
            A "read-only" cache is cross-attention's. It is filled once, from the source, and copies share it.
        boxes: The paths of the boxes whose values are stored, such as the keys and the values.
        shape: The shape that each of those values has.
        window: The size of the sliding window, in tokens, if there is one.
        dtype: The type of the stored numbers.
    """

    kind: Literal["growing", "windowed", "read-only"]
    boxes: tuple[str, ...]
    shape: Shape
    window: int | None = None
    dtype: Literal["float32"] = "float32"

    @cached_property
    def _size_per_token(self) -> int:  # every step asks, for every layer
        return len(self.boxes) * volume(self.shape, 1)

    def size(self, tokens: int, source: int = 0) -> int:
        """Returns how many numbers the cache holds after `tokens` tokens, with a `source` of that length."""
        return (source if self.kind == "read-only" else tokens) * self._size_per_token

    def nbytes(self, tokens: int, source: int = 0) -> int:
        """Returns the same size in bytes."""
        return _BYTES[self.dtype] * self.size(tokens, source)
