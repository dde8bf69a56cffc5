"""The leaves that cut a token's vector into attention heads, and join them again."""

from dataclasses import dataclass

from cutaway.architecture.leaves.base import Description, Leaf, expect
from cutaway.architecture.node import Role
from cutaway.architecture.shapes import KEYS, TOKENS, Axis, Shape, has_heads, volume
from cutaway.io.units import counted

__all__ = ["Columns", "MergeHeads", "SplitHeads"]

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
class Columns(Leaf):
    """Cuts a range of columns out of each token's vector.

    Attributes:
        size: How many columns to take.
        start: The first of them.
    """

    size: int
    start: int = 0

    def shape(self, *inputs: Shape) -> Shape:
        end = self.start + self.size
        fits = inputs[0][:-1] == (TOKENS,) and end <= (inputs[0][-1].size or 0)
        expect(fits, f"tokens × at least {end}", *inputs)
        return (TOKENS, Axis("width", self.size))

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            f"Take the {role} columns" if role in _ARMS else "Take columns",
            f"x[{self.start} : {self.start + self.size}]",
            "Takes one part of each token's vector.",
            size=f"{self.size} of {inputs[0][-1].size}",
            own_settings={"columns": self.size, "first column": self.start},
        )


@dataclass(frozen=True)
class AppendKey(Leaf):
    """Lengthens each head's key with a vector that all the heads share."""

    arity = 2  # the heads' keys, and the shared one

    def shape(self, *inputs: Shape) -> Shape:
        own, shared = inputs
        expect(has_heads(own) and shared[:-1] == (TOKENS,), "heads of keys, and tokens × width", *inputs)
        return (*own[:2], Axis("head_size", volume(own[-1:], 1) + volume(shared[-1:], 1)))

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            "Append the shared key",
            "[key, shared key]",
            "The latent holds no positions, so each head's key gets them from one part that all share.",
            size=" + ".join(str(shape[-1].size) for shape in inputs),
        )
