"""The leaves that cut a token's vector into attention heads, rotate them, and join them again."""

import math
from dataclasses import dataclass
from typing import Literal

from cutaway.architecture.leaves.base import Description, Leaf, expect
from cutaway.architecture.node import Role
from cutaway.architecture.shapes import KEYS, TOKENS, Axis, Shape, has_heads, volume
from cutaway.errors import CutawayError
from cutaway.io.units import counted, spell_number

__all__ = ["MergeHeads", "Rope", "Rotation", "SplitHeads"]

# The title and explanation of the heads in each arm of an Attention.
_ARMS = {
    "query": ("Queries Q", "A query says what a token is looking for in the others."),
    "key": ("Keys K", "A key says what a token has to offer. Queries are compared with it."),
    "value": ("Values V", "A value is what a token hands over when another attends to it."),
}


@dataclass(frozen=True)
class SplitHeads(Leaf):
    """`heads` vectors of `size`, cut from each token's columns from `start` on. `axis` names the new axis."""

    heads: int
    size: int
    start: int = 0
    axis: str = "heads"

    @property
    def end(self) -> int:
        """The column after the last one that it reads."""
        return self.start + self.heads * self.size

    def shape(self, *inputs: Shape) -> Shape:
        fits = inputs[0][:-1] == (TOKENS,) and self.end <= (inputs[0][-1].size or 0)
        expect(fits, f"tokens × at least {self.end}", *inputs)
        return (Axis(self.axis, self.heads), TOKENS, Axis("head_size", self.size))

    def describe(self, role: Role, *inputs: Shape) -> Description:
        title, explanation = _ARMS.get(
            role, ("Heads", "Cuts each token's vector into one part for each head.")
        )
        return Description(
            title,
            f"x[{self.start} : {self.end}], in {self.heads} parts",
            explanation,
            notes=(f"split into {counted(self.heads, 'head')} of {self.size}",),
            own_settings={"heads": self.heads, "head_size": self.size, "first column": self.start},
        )


@dataclass(frozen=True)
class MergeHeads(Leaf):
    """Concatenates each token's heads into one vector."""

    def shape(self, *inputs: Shape) -> Shape:
        expect(has_heads(inputs[0]) and KEYS not in inputs[0], "heads × tokens × head_size", *inputs)
        heads, _, size = inputs[0]
        return (TOKENS, Axis("width", volume((heads, size), 1)))

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            "Concatenate heads",
            "[head 0, head 1, …]",
            "Lays the heads' results end to end, as one vector for each token.",
        )


@dataclass(frozen=True)
class Rotation:
    """How fast RoPE turns each pair of a head's columns: pair i turns by `base`^(−2i/size) per position.

    `scaling` stretches a model's context. "linear" slows every pair by `factor`. "llama3" slows the pairs
    that make fewer than `low` turns in the `original_context`, keeps those that make more than `high`, and
    blends the rest.
    """

    base: float = 10000.0
    scaling: Literal["none", "linear", "llama3"] = "none"
    factor: float = 1.0
    low: float = 1.0
    high: float = 4.0
    original_context: int = 8192

    def frequencies(self, size: int) -> list[float]:
        """Radians per position, for each of the size / 2 pairs."""
        return [self._scaled(self.base ** (-column / size)) for column in range(0, size, 2)]

    def _scaled(self, frequency: float) -> float:
        match self.scaling:
            case "none":
                return frequency
            case "linear":
                return frequency / self.factor
            case "llama3":
                turns = self.original_context * frequency / (2 * math.pi)
                kept = min(1.0, max(0.0, (turns - self.low) / (self.high - self.low)))
                return frequency * (kept + (1 - kept) / self.factor)


@dataclass(frozen=True)
class Rope(Leaf):
    """Rotary positions: turns columns i and i + size/2 of each head by an angle that grows with position."""

    size: int
    rotation: Rotation = Rotation()

    def shape(self, *inputs: Shape) -> Shape:
        fits = has_heads(inputs[0]) and inputs[0][-1].size == self.size and self.size % 2 == 0
        expect(fits, f"heads × tokens × {self.size}, with an even head size", *inputs)
        if self.rotation.scaling == "llama3" and self.rotation.high <= self.rotation.low:
            raise CutawayError(f"needs a high ({self.rotation.high}) above its low ({self.rotation.low})")
        return inputs[0]

    def describe(self, role: Role, *inputs: Shape) -> Description:
        speed = f"base {spell_number(self.rotation.base)}"
        if self.rotation.scaling != "none":
            speed += f", {self.rotation.scaling} scaling ×{spell_number(self.rotation.factor)}"
        return Description(
            "RoPE",
            "rotate(xᵢ, xᵢ₊ₛ) by position · θᵢ",
            "Turns pairs of numbers by an angle set by position, so that scores depend on distance.",
            notes=(speed,),
            trait="RoPE",
            settings={"RoPE": speed},
        )
