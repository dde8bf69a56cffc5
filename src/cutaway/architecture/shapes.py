"""Shapes with named axes. They all leave out the batch axis, which would always come first."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    """One dimension. A size of None is known only once there is an input."""

    name: str
    size: int | None = None

    def __str__(self) -> str:
        return self.name if self.size is None else f"{self.name} {self.size}"


Shape = tuple[Axis, ...]

TOKENS = Axis("tokens")  # the tokens being computed, which in attention are the queries
KEYS = Axis("keys")  # the tokens being attended to: those in the cache, then the new ones


def sizes(shape: Shape, tokens: int, keys: int | None = None) -> tuple[int, ...]:
    """Returns a shape's sizes for an input of `tokens` tokens that attend to `keys` keys."""
    known = {TOKENS: tokens, KEYS: tokens if keys is None else keys}
    return tuple(known[axis] if axis.size is None else axis.size for axis in shape)


def volume(shape: Shape, tokens: int, keys: int | None = None) -> int:
    """Returns how many numbers a value of this shape holds."""
    return math.prod(sizes(shape, tokens, keys))


def spell_shape(shape: Shape) -> str:
    return " × ".join(map(str, shape))


def has_heads(shape: Shape) -> bool:
    """Whether a shape is heads × tokens × something, as the values inside attention are."""
    return len(shape) == 3 and shape[1] == TOKENS
