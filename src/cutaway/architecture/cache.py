"""What a layer keeps from one step of generation to the next. Backends, costs and pictures all read this."""

from dataclasses import dataclass
from typing import Literal

from cutaway.architecture.shapes import Shape, volume

_BYTES = {"float32": 4}


@dataclass(frozen=True)
class LayerCache:
    """One layer's part of a sequence's cache: the values of some `boxes`, which all have one `shape`.

    Later tokens read all of a "growing" cache, and only the last `window` tokens of a "windowed" one. The
    backends hold every token of both, so that a cache can be cut back to any length.
    """

    kind: Literal["growing", "windowed"]
    boxes: tuple[str, ...]
    shape: Shape
    window: int | None = None
    dtype: Literal["float32"] = "float32"

    def size(self, tokens: int) -> int:
        """How many numbers it holds after that many tokens."""
        return len(self.boxes) * volume(self.shape, tokens)

    def nbytes(self, tokens: int) -> int:
        return _BYTES[self.dtype] * self.size(tokens)
