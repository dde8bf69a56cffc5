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
    number: int | None = None  # its row in a spreadsheet, where a cell of several lines takes one
    gap: int = 0  # how many rows of empty cells stand before it
    share: float | None = None  # of its file that has been read
    columns: tuple[str, ...] = ()  # the names of the cells that `text` and `pair` were read from

    @property
    def blank(self) -> bool:
        """Whether it is a file's row with no text."""
        return self.line is not None and not self.text


@dataclass
class Tally:
    """Rows of one kind, for a warning: how many there are, and where the first few are."""

    count: int = 0
    _first: list[Row] = field(default_factory=list)

    def add(self, row: Row, count: int = 1) -> None:
        self.count += count
        self._first += [row] if count and len(self._first) < 5 else []

    @property
    def rows(self) -> str:
        return f"{self.count:,} row{'s' if self.count > 1 else ''}"

    @property
    def places(self) -> str:
        """As a spreadsheet numbers them, if that is not as a text editor does."""
        sheet = any(row.number not in (None, row.line) for row in self._first)
        numbers = [str(row.number if sheet else row.line) for row in self._first]
        more = ", …" if len(numbers) == 5 < self.count else ""
        return f"{'spreadsheet row' if sheet else 'line'} {', '.join(numbers)}{more}"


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
