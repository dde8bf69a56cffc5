"""The rows of an input file, in order and in bounded memory, whatever its format."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cutaway.errors import warn
from cutaway.io.decoding import open_text
from cutaway.io.records import json_rows
from cutaway.io.row import Row, Tally
from cutaway.io.tables import table_rows

FORMATS = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "json", ".ndjson": "json", ".json": "json"}


def read_rows(
    path: Path | None,
    column: str | None = None,
    pair_column: str | None = None,
    encoding: str | None = None,
    table: bool = False,
) -> Iterator[Row]:
    """Empty rows are skipped. A file is plain lines unless its extension, a column or `table` says not."""
    columns = [column] if pair_column is None else [column, pair_column]
    form = FORMATS.get(path.suffix.lower()) if path else None
    plain = form is None and columns == [None] and not table
    with open_text(path, encoding, reread=not plain) as file:
        if plain:
            lines = enumerate(file.lines(), 1)
            rows: Iterator[Row] = (Row(line.strip(), line=number) for number, line in lines if line.strip())
        elif form == "json" or (form is None and file.first_line().startswith(("{", "["))):
            rows = json_rows(file, columns)
        else:
            rows = table_rows(file, columns, tabs=form == "tsv")
        # Every row is kept, so that results stay matched to rows, but the odd ones are pointed out.
        doubts: dict[str, Tally] = defaultdict(Tally)
        for row in rows:
            if row.doubt:
                doubts[row.doubt].add(row)
            yield replace(row, share=file.share_read())
        for doubt, tally in doubts.items():
            warn(f"{file.name} has {tally.rows} with {doubt} ({tally.places}), read like the rest.")
