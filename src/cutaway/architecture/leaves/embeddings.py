"""The leaves that turn ids and positions into vectors."""

from dataclasses import dataclass
from typing import Literal

from cutaway.architecture.leaves.base import Description, Leaf, Parameter
from cutaway.architecture.node import Role
from cutaway.architecture.shapes import TOKENS, Axis, Shape
from cutaway.errors import CutawayError
from cutaway.io.units import spell_number

__all__ = ["Lookup", "Sinusoid"]

# For each source: what it is called as an input, what indexes the table, and the explanation.
_SOURCES = {
    "tokens": (
        "token ids",
        "id",
        "Each token's id picks a learned vector from a table. It knows nothing yet of the others.",
    ),
    "positions": (
        "positions",
        "position",
        "Each position picks a learned vector, which is how the model tells the tokens' order.",
    ),
    "segments": (
        "segment ids",
        "segment",
        "A learned vector says whether a token is in the first text of a pair or in the second.",
    ),
}


@dataclass(frozen=True)
class Lookup(Leaf):
    """A learned embedding table, which gives one row for each token.

    Attributes:
        source: What picks the row: the token's id ("tokens"), its position ("positions") or its segment id
            ("segments").
        rows: How many rows the table has.
        width: The length of each row.
        offset: A number added to the index first. RoBERTa's positions, for example, start at row 2.
        table: The path of another Lookup whose table it shares, or None if it has its own.
    """

    source: Literal["tokens", "positions", "segments"]
    rows: int
    width: int
    offset: int = 0
    table: str | None = None
    arity = 0
    uses_position = True

    @property
    def tied_to(self) -> str | None:
        return self.table

    def shape(self, *inputs: Shape) -> Shape:
        if self.offset >= self.rows:
            raise CutawayError(f"begins at row {self.offset:,}, but has only {self.rows:,}")
        return (TOKENS, Axis("width", self.width))

    def parameters(self) -> dict[str, Parameter]:
        return {"weight": Parameter((self.rows, self.width), std=0.02)}

    def describe(self, role: Role, *inputs: Shape) -> Description:
        reads, index, explanation = _SOURCES[self.source]
        return Description(
            f"{self.source.removesuffix('s').capitalize()} embedding",
            f"table[{index} + {self.offset}]" if self.offset else f"table[{index}]",
            explanation,
            "embedding",
            size=f"{self.rows} × {self.width}",
            notes=(f"tied to {self.table}",) if self.table else (),
            settings={"rows": self.rows, "width": self.width, "offset": self.offset},
            own_settings={"tied to": self.table} if self.table else {},
            reads=reads,
        )


@dataclass(frozen=True)
class Sinusoid(Leaf):
    """Fixed position embeddings: columns 2i and 2i+1 are the sine and cosine of position / base^(2i/width).

    Attributes:
        width: The length of each embedding.
        base: The base in that formula. A larger one gives longer wavelengths.
        interleaved: If it is off, all the sines come first and then all the cosines, as in Marian.
    """

    width: int
    base: float = 10000.0
    interleaved: bool = True
    arity = 0
    uses_position = True

    def shape(self, *inputs: Shape) -> Shape:
        return (TOKENS, Axis("width", self.width))

    def frequencies(self) -> list[float]:
        """Returns the frequency of each pair of columns, in radians per position."""
        return [self.base ** (-column / self.width) for column in range(0, self.width, 2)]

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            "Sinusoidal positions",
            "sin, cos(position / base^(2i/width))",
            "Fixed waves of many lengths mark each position.",
            "embedding",
            notes=(f"fixed, base {spell_number(self.base)}",),
            settings={"fixed base": self.base, "width": self.width, "interleaved": self.interleaved},
            reads="positions",
        )
