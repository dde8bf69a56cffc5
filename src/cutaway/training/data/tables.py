"""Reads the files to train on, as documents of text or as labelled rows."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from cutaway.errors import CutawayError, listing, suggest
from cutaway.io.decoding import open_text
from cutaway.io.reader import FORMATS, read_rows
from cutaway.io.row import Row, folded, places_of
from cutaway.training.settings import Reading

# A column with one of the first names is the label whatever stands beside it. The others must be alone.
_LABEL_NAMES = (("label", "labels"), ("class", "category", "sentiment", "target"))
_SPREADSHEET_ERROR = re.compile(r"#[a-z/0]+[!?]|#n/a", re.IGNORECASE)


def is_table(path: Path, reading: Reading) -> bool:
    return reading.column is not None or path.suffix.lower() in FORMATS


def documents(path: Path, reading: Reading) -> Iterator[Iterable[str]]:
    """Each document, in blocks of bounded size. A text file is one document, as is each row of a table."""
    if is_table(path, reading):
        yield from ([row.text] for row in read_rows(path, reading.column, None, reading.encoding))
    else:
        with open_text(path, reading.encoding, reread=False) as file:
            yield file.blocks()


def labelled_rows(path: Path, reading: Reading) -> Iterator[tuple[Row, str]]:
    """Each row with its label, which is "" if the cell is empty, a JSON null or a spreadsheet's error."""
    place, nulls = None, ("null", "NaN") if FORMATS.get(path.suffix.lower()) == "json" else ()
    for row in read_rows(path, reading.column, reading.pair_column, reading.encoding, table=True):
        if place is None:
            place = label_place(path, row, reading.label_column)
        label = row.cells[place][1].strip()
        yield row, "" if label in nulls or _SPREADSHEET_ERROR.fullmatch(label) else label


def label_place(path: Path, row: Row, column: str | None) -> int:
    """The index of the label among a row's cells. `column` is its name, if the user gave one."""
    names = [name for name, _ in row.cells]
    places = places_of(column, names) if column else _usual_label_places(names)
    if len(places) != 1:
        fault = f"has no one column {column!r}" if column else "has no column that is clearly the label"
        raise CutawayError(
            f"{path} {fault}.{suggest(column or '', names)} Its columns are "
            f"{listing((f'{name!r:.40}' for name in names), 12)}. Name one with `label_column`."
        )
    if names[places[0]] in row.columns:
        raise CutawayError(
            f"In {path}, {names[places[0]]!r} would be both a text and its label. Name two different columns "
            "with `column` and `label_column`."
        )
    return places[0]


def _usual_label_places(names: list[str]) -> list[int]:
    found = ([place for place, name in enumerate(names) if folded(name) in usual] for usual in _LABEL_NAMES)
    return next(filter(None, found), [])


def has_labels(path: Path, reading: Reading) -> bool:
    """Whether it is a table with a column whose name says that it holds labels."""
    if is_table(path, reading):
        with suppress(CutawayError, StopIteration):  # a fault is reported when the file is read in earnest
            row = next(read_rows(path, reading.column, None, reading.encoding))
            return bool(_usual_label_places([name for name, _ in row.cells if name not in row.columns]))
    return False
