"""Results as a table or an array, each of whose rows stands where its input stood."""

import csv
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from cutaway.errors import warn
from cutaway.io.row import Row, Tally

if TYPE_CHECKING:
    from cutaway.backends.protocol import Floats

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_AMOUNT = re.compile(r"[+-][$€£¥]?[.,]?\d[\d.,]*([eE][+-]?\d+| ?[%€])?")


def write_table(path: Path, results: Iterable[tuple[Row, Mapping[str, object]]], separator: str) -> None:
    """Each input row's cells, then its results."""
    guarded = Tally()
    # Excel reads a table as UTF-8 only if it begins with a byte-order mark.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        for index, (row, own) in enumerate(results):
            given = row.cells or [("text", row.text), *([] if row.pair is None else [("pair", row.pair)])]
            if index == 0:
                writer.writerow(map(_inert, _header([name for name, _ in given], own)))
            cells = [*(cell for _, cell in given), *("" if row.blank else cell for cell in own.values())]
            safe = list(map(_inert, cells))
            guarded.add(row, row.line is not None and safe[: len(given)] != cells[: len(given)])
            writer.writerows([*[[""] * len(safe)] * row.gap, safe])
    if guarded.count:
        warn(
            f"In {guarded.rows} ({guarded.places}), a cell that a spreadsheet would run as a formula was "
            "copied with an apostrophe before it."
        )


def _header(given: list[str], results: Iterable[str]) -> list[str]:
    names = list(given)
    for name in results:
        while name in names:
            name = f"result_{name}"
        names.append(name)
    return names


def _inert(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _AMOUNT.fullmatch(cell):
        return f"'{cell}"
    return cell


def write_array(path: Path, vectors: Iterable[tuple[Row, "Floats"]]) -> None:
    """Row by row. NumPy pads the header so that the count of rows can be put in afterwards."""
    from numpy.lib.format import write_array_header_1_0

    def write_header(rows: int, width: int) -> None:
        write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})

    rows, width, gaps = 0, 0, Tally()
    with path.open("wb") as file:
        for row, vector in vectors:
            if not rows:
                write_header(0, width := len(vector))
            zeros = bytes(4 * width)
            file.writelines([*[zeros] * row.gap, zeros if row.blank else vector.astype("<f4").tobytes()])
            gaps.add(row, row.gap)
            rows += row.gap + 1
        file.seek(0)
        write_header(rows, width)
    if gaps.count:
        warn(f"The array has zeros for {gaps.rows} of empty cells (before {gaps.places}), to stay in line.")
