"""The rows of an input file, in order and in bounded memory, whatever its format."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cutaway.errors import CutawayError
from cutaway.io.decoding import TextFile, open_text
from cutaway.io.records import is_json, json_items, json_rows
from cutaway.io.row import Row, places_of
from cutaway.io.table_layout import is_table, names_column
from cutaway.io.tables import table_rows

FORMATS = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "json", ".ndjson": "json", ".json": "json"}


def read_rows(
    path: Path | None,
    column: str | None = None,
    pair_column: str | None = None,
    encoding: str | None = None,
    table: bool = False,
    lines: bool = False,
    usual: str | None = None,
) -> Iterator[Row]:
    """The rows of a file, or of standard input for None. Empty lines are skipped.

    The format is the extension's. Under any other name, it is found from the first lines. `table`, or naming
    a column, rules out plain lines, and `lines` rules out everything else. If no column is named, one
    that is called `usual` is preferred.
    """
    columns = [column] if pair_column is None else [column, pair_column]
    with open_text(path, encoding) as file:
        form = "lines" if lines else path and FORMATS.get(path.suffix.lower())
        if usual and column is None and _has_column(file, form or None, usual):
            columns[0] = usual
        if not form and (table or columns != [None]):
            form = "json" if file.first_line().startswith(("{", "[")) or is_json(file) else "csv"
        match form or format_of(file):
            case "lines":
                rows = _line_rows(file)
            case "json":
                rows = json_rows(file, columns) if form else _guessed_json_rows(file)
            case form:
                rows = table_rows(file, columns, tabs=form == "tsv")
        for row in rows:
            yield replace(row, share=file.share_read())


def _has_column(file: TextFile, form: str | None, column: str) -> bool:
    if form == "json" or (form is None and is_json(file)):
        with suppress(CutawayError):  # a fault is reported when the rows are read
            _, first = next(json_items(file), (0, None))
            return isinstance(first, dict) and bool(places_of(column, list(first)))
        return False
    return form != "lines" and names_column(file, column, known_table=form is not None)


def format_of(file: TextFile) -> str:
    """The format of a file whose name does not say: "json", "csv" or "lines". If unclear, it is refused."""
    return "json" if is_json(file) else "csv" if is_table(file) else "lines"


def _guessed_json_rows(file: TextFile) -> Iterator[Row]:
    """Lines of text can open as JSON does, so a refusal also says how to read them as lines."""
    try:
        return json_rows(file, [None])
    except CutawayError as error:
        raise CutawayError(f"{error} To read each whole line as a text, pass `lines=True`.") from None


def _line_rows(file: TextFile) -> Iterator[Row]:
    if file.is_pipe:
        file.stop_copying()
    else:
        deque(file.lines(), maxlen=0)  # read it all once, to find a fault before any work is done
    last = 0
    for number, line in enumerate(file.lines(), 1):
        if text := line.strip():
            yield Row(text, line=number, awaited=number == file.last_arrived, empty_lines=number - last - 1)
            last = number
