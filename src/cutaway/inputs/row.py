"""One input, with where it came from."""

from collections.abc import Iterable
from dataclasses import dataclass, field

# Columns that hold the text when none is named, best first.
USUAL_COLUMNS = ("text", "sentence", "prompt", "content", "review", "comment", "message")


@dataclass(frozen=True)
class Row:
    text: str
    pair: str | None = None
    line: int | None = None  # where it begins in its file
    cells: list[tuple[str, str]] = field(default_factory=list)  # a table's whole row, with its headers


def folded(name: str) -> str:
    """A header, without the differences that people do not mean: case, spacing, and _ or - for a space."""
    return " ".join(name.replace("_", " ").replace("-", " ").casefold().split())


def matching(wanted: str, names: Iterable[str]) -> list[int]:
    """The places of the names that mean `wanted`. One that is spelt exactly so wins."""
    every = list(names)
    exact = [index for index, name in enumerate(every) if name == wanted]
    return exact or [index for index, name in enumerate(every) if folded(name) == folded(wanted)]
