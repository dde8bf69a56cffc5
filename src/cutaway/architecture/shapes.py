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
# The tokens that an encoder reads. In the encoder they are both the queries and the keys, and in
# cross-attention they are the keys.
SOURCE = Axis("source")


def sizes(shape: Shape, tokens: int, keys: int | None = None, source: int | None = None) -> tuple[int, ...]:
    """Returns a shape's sizes for `tokens` tokens that attend to `keys` keys, and a `source` of that length.

    Both are by default as many as the tokens.
    """
    known = {
        TOKENS: tokens,
        KEYS: tokens if keys is None else keys,
        SOURCE: tokens if source is None else source,
    }
    return tuple(known[axis] if axis.size is None else axis.size for axis in shape)


def volume(shape: Shape, tokens: int, keys: int | None = None, source: int | None = None) -> int:
    """Returns how many numbers a value of this shape holds."""
    return math.prod(sizes(shape, tokens, keys, source))


def spell_shape(shape: Shape) -> str:
    return " × ".join(map(str, shape))


def has_heads(shape: Shape) -> bool:
    """Whether a shape is heads × tokens × something, as the values inside attention are."""
    return len(shape) == 3 and shape[1].size is None


def has_keys(shape: Shape) -> bool:
    """Whether a shape is heads × queries × keys, as attention's scores and weights are."""
    return shape[-1].size is None


def token_axis(shape: Shape) -> int | None:
    """Returns the index of the axis with one entry for each token computed, or None for a pooled value."""
    return next((index for index, axis in enumerate(shape) if axis.size is None), None)


def without_source(shape: Shape) -> Shape:
    """Returns a shape as leaves see it. They work alike in both stacks, so they know only tokens and keys."""
    if SOURCE not in shape:
        return shape
    rows = token_axis(shape)
    return tuple(
        axis if axis != SOURCE else TOKENS if index == rows else KEYS for index, axis in enumerate(shape)
    )
