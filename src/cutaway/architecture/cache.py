"""Declares what a layer keeps between the steps of generation, for the backends, costs and pictures."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from cutaway.architecture.shapes import Shape, has_heads, volume


@dataclass(frozen=True)
class LayerCache:
    """One layer's part of a sequence's KV cache.

    Attributes:
        kind: A "growing" cache holds every token, and a "windowed" one the last `window`. A "read-only" cache
            is cross-attention's: it is filled once, from the source, and copies share it. A "state" has a
            fixed size, and each token overwrites it.
        boxes: The paths of the boxes whose values are stored, such as the keys and the values, or of the one
            box that has the state.
        shapes: The shape of what is stored for each of them.
        window: The most tokens that a query sees, in a windowed cache.
        chunked: Whether its windows are fixed chunks, which do not slide.
    """

    kind: Literal["growing", "windowed", "read-only", "state"]
    boxes: tuple[str, ...]
    shapes: tuple[Shape, ...]
    window: int | None = None
    chunked: bool = False

    @cached_property
    def width(self) -> int:
        """How many numbers it holds for each token, or in all if it is a state."""
        return sum(volume(shape, 1) for shape in self.shapes)

    @property
    def holds_heads(self) -> bool:
        """Whether it holds keys and values, and not latents or a state."""
        return self.kind != "state" and has_heads(self.shapes[0])

    def size(self, tokens: int, source: int = 0) -> int:
        """Returns how many numbers it must keep after `tokens` tokens, with a `source` of that length."""
        if self.kind == "read-only":
            return source * self.width
        return min(tokens, 1 if self.kind == "state" else self.window or tokens) * self.width

    def first_needed(self, length: int) -> int:
        """Returns the first of a sequence's `length` tokens that a later one may read."""
        if not self.window:
            return 0
        return length - length % self.window if self.chunked else max(0, length + 1 - self.window)

    def room(self, tokens: int) -> int:
        """Returns how many of a sequence's `tokens` tokens a backend keeps room for.

        A window gets an eighth more, so that its tokens have to be moved back only now and then.
        """
        return min(tokens, self.window + self.window // 8 + 32) if self.window else tokens
