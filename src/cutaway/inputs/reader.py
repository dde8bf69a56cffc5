"""The rows of an input file, in order and in bounded memory, whatever its format."""

from collections.abc import Iterator
from pathlib import Path

from cutaway.inputs.decoding import TextFile, open_text
from cutaway.inputs.records import json_rows
from cutaway.inputs.row import Row
from cutaway.inputs.tables import table_rows

_FORMATS = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "json", ".ndjson": "json", ".json": "json"}


def read_rows(
    path: Path | None, column: str | None = None, pair_column: str | None = None, encoding: str | None = None
) -> Iterator[Row]:
    """Empty rows are skipped. A file is plain lines unless its extension or a column says otherwise."""
    columns = [column] if pair_column is None else [column, pair_column]
    form = _FORMATS.get(path.suffix.lower()) if path else None
    plain = form is None and columns == [None]
    with open_text(path, encoding, reread=not plain) as file:
        if plain:
            yield from (
                Row(line.strip(), line=number) for number, line in enumerate(file.lines(), 1) if line.strip()
            )
        elif (form or _sniffed(file)) == "json":
            yield from json_rows(file, columns)
        else:
            yield from table_rows(file, columns, tabs=form == "tsv")


def _sniffed(file: TextFile) -> str:
    first = next((line for line in file.lines() if line.strip()), "")
    return "json" if first.lstrip().startswith("{") else "csv"
