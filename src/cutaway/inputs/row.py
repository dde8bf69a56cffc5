"""One input, with where it came from."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

# Columns that hold the text when none is named, best first.
USUAL_COLUMNS = ("text", "sentence", "prompt", "content", "review", "comment", "message")
FENCE = re.compile(r"\s*```\w*\s*")  # left around data that was pasted from Markdown


@dataclass(frozen=True)
class Row:
    text: str
    pair: str | None = None
    line: int | None = None  # where it begins in its file
    cells: list[tuple[str, str]] = field(default_factory=list)  # a table's whole row, with its headers
    doubt: str | None = None  # why it may not be data


def folded(name: str) -> str:
    """A header, without the differences that people do not mean: case, spacing, and _ or - for a space."""
    return " ".join(name.replace("_", " ").replace("-", " ").casefold().split())


def _matching(wanted: str, names: Iterable[str]) -> list[int]:
    """The places of the names that mean `wanted`. One that is spelt exactly so wins."""
    every = list(names)
    exact = [index for index, name in enumerate(every) if name == wanted]
    return exact or [index for index, name in enumerate(every) if folded(name) == folded(wanted)]


def places_of(column: str | None, names: list[str]) -> list[int]:
    """Where a column is among the names. None is the first of the usual columns that is there."""
    wanted = USUAL_COLUMNS if column is None else [column]
    return next(filter(None, (_matching(name, names) for name in wanted)), [])
