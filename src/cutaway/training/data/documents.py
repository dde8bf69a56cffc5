"""Files to train on, read as documents or as labelled rows."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cutaway.errors import CutawayError, listing, suggest
from cutaway.io.decoding import open_text
from cutaway.io.reader import FORMATS, read_rows
from cutaway.io.row import Row, places_of

_USUAL_LABELS = ("label", "labels", "class", "category", "sentiment", "target")
_MISSING = re.compile(r"n/?a|nan|null|#[a-z/0]+[!?]|#n/a", re.IGNORECASE)  # as R, pandas and Excel write it


def documents(path: Path, column: str | None, encoding: str | None) -> Iterator[Iterable[str]]:
    """Each in blocks of bounded size. A text file is one document, and so is each row of a table."""
    if column is None and path.suffix.lower() not in FORMATS:
        with open_text(path, encoding, reread=False) as file:
            yield file.blocks()
    else:
        yield from ([row.text] for row in read_rows(path, column, None, encoding))


def labelled_rows(
    path: Path, column: str | None, pair_column: str | None, label_column: str | None, encoding: str | None
) -> Iterator[tuple[Row, str]]:
    """A label that is missing is the empty text."""
    place = None
    for row in read_rows(path, column, pair_column, encoding, table=True):
        if place is None:
            place = _label_place(path, [name for name, _ in row.cells], label_column)
        label = row.cells[place][1].strip()
        yield row, "" if _MISSING.fullmatch(label) else label


def _label_place(path: Path, names: list[str], column: str | None) -> int:
    wanted = [column] if column else _USUAL_LABELS
    places = next(filter(None, (places_of(name, names) for name in wanted)), [])
    if len(places) != 1:
        fault = f"has no one column {column!r}" if column else "has no column that is clearly the label"
        raise CutawayError(
            f"{path} {fault}.{suggest(column or '', names)} Its columns are "
            f"{listing((f'{name!r:.40}' for name in names), 12)}. Name one with --label-column."
        )
    return places[0]


def has_labels(path: Path, column: str | None, encoding: str | None) -> bool:
    if path.suffix.lower() in FORMATS:
        with suppress(CutawayError, StopIteration):
            return bool(next(labelled_rows(path, column, None, None, encoding)))
    return False
