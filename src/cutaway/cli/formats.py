"""The files that -o writes from rows: JSON Lines, a table or an array. Each result stands where its row did.

A format works in two steps. `encode` turns each outcome into an entry, which is plain JSON so that the
journal can keep it. `write` makes the file from all the entries, once its columns and its length are known.
"""

import base64
import codecs
import csv
from collections import Counter
from collections.abc import Iterable
from typing import Any, BinaryIO, Protocol

from cutaway.cli.results import Form, Outcome
from cutaway.errors import warn
from cutaway.io.row import Row, Tally
from cutaway.io.spreadsheets import defused
from cutaway.io.terminal import escape_for

Entry = Any


class Format(Protocol):
    def encode(self, outcome: Outcome[Any]) -> Entry: ...

    def write(self, file: BinaryIO, entries: Iterable[Entry]) -> None:
        """It may go through `entries` more than once."""


def format_for(suffix: str, form: Form[Any]) -> Format:
    if suffix in (".csv", ".tsv"):
        return Table(form, "\t" if suffix == ".tsv" else ",")
    return Array(form) if suffix == ".npy" else JsonLines(form)


class JsonLines:
    def __init__(self, form: Form[Any]) -> None:
        self.encode = form.as_json

    def write(self, file: BinaryIO, entries: Iterable[Entry]) -> None:
        file.writelines(f"{escape_for(file, line)}\n".encode(errors="backslashreplace") for line in entries)


class Table:
    """Each input row's cells, then its results, and then its error if any row has one."""

    def __init__(self, form: Form[Any], separator: str) -> None:
        self._form, self._separator = form, separator
        self._has_header = False

    def encode(self, outcome: Outcome[Any]) -> Entry:
        row = outcome.row
        given = row.cells or [("text", row.text), *([] if row.pair is None else [("pair", row.pair)])]
        results = {} if outcome.result is None else self._form.cells(outcome.result)
        entry = {
            "place": [row.line, row.number],
            "gap": row.gap,
            "given": [cell for _, cell in given],
            "results": ["" if cell is None else str(defused(cell)) for cell in results.values()],
            "error": outcome.error,
        }
        if results and not self._has_header:
            entry["header"], self._has_header = _header([name for name, _ in given], results), True
        return entry

    def write(self, file: BinaryIO, entries: Iterable[Entry]) -> None:
        header = next(entry["header"] for entry in entries if "header" in entry)
        width, has_errors = len(header), any(entry["error"] for entry in entries)
        header = _header(header, ["error"] if has_errors else [])
        file.write(codecs.BOM_UTF8)  # without it, Excel does not read a table as UTF-8
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"), delimiter=self._separator)
        writer.writerow(map(defused, header))
        changed = Tally()
        for entry in entries:
            given, (line, number) = list(map(defused, entry["given"])), entry["place"]
            changed.add(Row("", line=line, number=number), line is not None and given != entry["given"])
            results = entry["results"] or [""] * (width - len(given))
            writer.writerows([[""] * len(header)] * entry["gap"])
            writer.writerow([*given, *results, *([defused(entry["error"])] if has_errors else [])])
        if changed.count:
            warn(
                f"In {changed.rows} ({changed.places}), a cell that a spreadsheet would run as a formula was "
                "copied with an apostrophe before it. A .jsonl file has the cells unchanged."
            )


def _header(given: list[str], results: Iterable[str]) -> list[str]:
    names = list(given)
    for name in results:
        while name in names:
            name = f"result_{name}"
        names.append(name)
    return names


class Array:
    """A .npy file of float32. A row with no text is zeros, and a row that failed is NaN."""

    def __init__(self, form: Form[Any]) -> None:
        self._form = form

    def encode(self, outcome: Outcome[Any]) -> Entry:
        vector = b"" if outcome.result is None else self._form.vector(outcome.result).astype("<f4").tobytes()
        return {"gap": outcome.row.gap, "vector": base64.b64encode(vector).decode(), "error": outcome.error}

    def write(self, file: BinaryIO, entries: Iterable[Entry]) -> None:
        import numpy as np

        width = next(len(base64.b64decode(entry["vector"])) // 4 for entry in entries if entry["vector"])
        gaps = Counter(entry["gap"] for entry in entries)
        empty = sum(gap * count for gap, count in gaps.items())
        if empty:
            warn(f"To stay in line, the array has zeros for each row of empty cells ({empty:,} in all).")
        shape = (gaps.total() + empty, width)
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        zeros, nans = (np.full(width, value, "<f4").tobytes() for value in (0, np.nan))
        for entry in entries:
            file.writelines([zeros] * entry["gap"])
            file.write(base64.b64decode(entry["vector"]) or (nans if entry["error"] else zeros))
