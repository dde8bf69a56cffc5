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
    """Cuts a range of columns out of each token's vector, and splits it into heads.

    The output is heads × tokens × head_size.

    Attributes:
        heads: How many heads to make.
        size: The length of each head's vector.
        start: The first column to read. It lets Q, K and V come from one joint projection.
        axis: The name of the new axis, such as "heads" or "kv_heads".
    """

    heads: int
    size: int
    start: int = 0
    axis: str = "heads"

    @property
    def end(self) -> int:
        """The index just past the last column that is read."""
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
    """The frequencies of RoPE: pair i of a head's columns turns by base^(−2i/size) radians per position.

    Attributes:
        base: The base in that formula, which transformers calls rope_theta.
        scaling: How the frequencies are lowered to stretch the context. "none" keeps them, and "linear"
            divides them all by `factor`. "llama3" divides only the low frequencies, keeps the high ones, and
            blends those in between.
        factor: What the frequencies are divided by.
        low: For "llama3": a pair that makes fewer turns than this over `original_context` is fully slowed.
        high: For "llama3": a pair that makes more turns than this over `original_context` is unchanged.
        original_context: For "llama3": the context length before it was stretched.
    """

    base: float = 10000.0
    scaling: Literal["none", "linear", "llama3"] = "none"
    factor: float = 1.0
    low: float = 1.0
    high: float = 4.0
    original_context: int = 8192

    def frequencies(self, size: int) -> list[float]:
        """Returns the frequency of each of a head's size / 2 pairs, in radians per position."""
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
    """Rotary position embedding (RoPE), for queries or keys.

    It rotates columns i and i + size/2 of each head, as a pair, by an angle that grows with the position.

    Attributes:
        size: The head size, which must be even.
        rotation: How fast each pair turns.
    """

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
