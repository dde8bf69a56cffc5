"""A command's texts, from its argument, a file or standard input, run a batch at a time and in order."""

import shlex
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from cutaway.errors import CutawayError, TruncationWarning, warn
from cutaway.io.files import names_a_file

if TYPE_CHECKING:
    from cutaway.io.row import Row

Result = TypeVar("Result")

_BATCH_ROWS, _BATCH_CHARACTERS = 256, 1 << 18


@dataclass(frozen=True)
class Texts:
    text: str | None
    file: Path | None
    column: str | None
    encoding: str | None
    pair: str | None = None
    pair_column: str | None = None

    @property
    def name(self) -> str:
        return str(self.file or "standard input")

    def rows(self, otherwise: str | None = None) -> Iterator["Row"]:
        """The first is read at once, so that a bad file is reported before a model is loaded.

        `otherwise` is the text to use when there is no argument, no file and nothing on standard input.
        """
        from cutaway.io.row import Row

        if self.pair is not None and self.pair_column is not None:
            raise CutawayError("Pass --pair or --pair-column, not both.")
        if self.text is not None:
            if names_a_file(self.text):
                raise CutawayError(
                    f"{self.text} is a file. To read its texts, pass --input {shlex.quote(self.text)}"
                )
            if self.file or self.column or self.pair_column:
                raise CutawayError(
                    f"{self.text!r:.40} was taken as the text, so --input and the column flags do not apply. "
                    "Put quotes around a name that has spaces."
                )
            return iter([Row(self.text, self.pair)])
        from cutaway.io.reader import read_rows

        absent = self.file is None and (sys.stdin is None or sys.stdin.isatty())
        rows = iter(()) if absent else read_rows(self.file, self.column, self.pair_column, self.encoding)
        first = next(rows, None)
        if first is None and otherwise is not None and self.file is None:
            first = Row(otherwise)
        if first is None:
            where = f"{self.file} holds no text" if self.file else "There is no text"
            raise CutawayError(
                f"{where}. Give one as an argument, in a file with --input, or on standard input."
            )
        return (row if self.pair is None else replace(row, pair=self.pair) for row in chain([first], rows))

    def results(
        self, rows: Iterable["Row"], run: Callable[[list["Row"]], Sequence[Result]], size: int = _BATCH_ROWS
    ) -> Iterator[tuple["Row", Result]]:
        """An error names the line that caused it, and warnings at the end name the unusual rows."""
        from cutaway.io.row import Tally

        run([])  # mistakes that belong to no row
        cut, blank = Tally(), Tally()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", TruncationWarning)
            for batch in _batches(rows, size):
                for row, result in self._traced(batch, run):
                    cut.add(row, getattr(result, "truncated", False))
                    blank.add(row, row.blank)
                    yield row, result
        if blank.count:
            warn(f"{self.name} has {blank.rows} with no text ({blank.places}), whose results are left empty.")
        if cut.count:
            which = f"{cut.count:,} of the texts ({cut.places})" if self.text is None else "The text"
            warn(
                f"{which} had to be truncated to fit the model. To read all of a text, pass --too-long chunk."
            )

    def _traced(
        self, batch: list["Row"], run: Callable[[list["Row"]], Sequence[Result]]
    ) -> Iterator[tuple["Row", Result]]:
        try:
            results = run(batch)
        except CutawayError as error:
            if len(batch) == 1:
                raise CutawayError(
                    f"{self.name}, line {batch[0].line:,}: {error}" if batch[0].line else error
                ) from None
        else:
            yield from zip(batch, results, strict=True)
            return
        for row in batch:
            yield from self._traced([row], run)


def _batches(rows: Iterable["Row"], size: int) -> Iterator[list["Row"]]:
    batch, characters = [], 0
    for row in rows:
        batch.append(row)
        characters += len(row.text) + len(row.pair or "")
        if len(batch) == size or characters >= _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
