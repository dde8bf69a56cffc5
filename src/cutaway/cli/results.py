"""Where a command's results go: to the terminal, as JSON Lines, or to a file."""

import json
import math
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from cutaway.cli.terminal import progress
from cutaway.errors import CutawayError
from cutaway.io.files import replacing
from cutaway.io.saving import destination

if TYPE_CHECKING:
    from cutaway.io.row import Row

Result = TypeVar("Result")

SUFFIXES = (".csv", ".tsv", ".jsonl")
# Some readers end a line at these too.
_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


@dataclass(frozen=True)
class Form(Generic[Result]):
    """How a command shows a result: to a person, as cells of a table, and perhaps as a row of an array."""

    text: Callable[["Row", Result], str]
    cells: Callable[[Result], Mapping[str, object]]
    vector: Callable[[Result], Any] = lambda result: None


def check_output(output: Path | None, source: Path | None, suffixes: tuple[str, ...] = SUFFIXES) -> None:
    exists = output and destination(output, suffixes).exists()
    if exists and output and source and source.exists() and output.samefile(source):
        raise CutawayError(f"{output} is the input. Write the results to another file.")


def report(
    results: Iterable[tuple["Row", Result]], form: Form[Result], output: Path | None, as_json: bool
) -> None:
    """With an `output`, only JSON is printed as well."""

    def shown() -> Iterator[tuple["Row", Result]]:
        with progress("texts", not (sys.stdout.isatty() and (as_json or not output))) as update:
            for count, (row, result) in enumerate(results, 1):
                update(count, row.share)
                if as_json or not output:
                    print(json_line(result, row) if as_json else "" if row.blank else form.text(row, result))
                yield row, result

    if output is None:
        for _ in shown():
            pass
        return
    from cutaway.cli.table_output import write_array, write_table

    with _stopping_tidily(), replacing(output) as draft:
        match output.suffix.lower():
            case ".jsonl":
                with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                    file.writelines(json_line(result, row) + "\n" for row, result in shown())
            case ".npy":
                write_array(draft, ((row, form.vector(result)) for row, result in shown()))
            case suffix:
                cells = ((row, form.cells(result)) for row, result in shown())
                write_table(draft, cells, "\t" if suffix == ".tsv" else ",")


@contextmanager
def _stopping_tidily() -> Iterator[None]:
    """SIGTERM unwinds the stack, as Ctrl-C does, so that no draft is left behind."""
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def json_line(result: object, row: "Row | None" = None) -> str:
    record = dict.fromkeys(_plain(result)) if row and row.blank else _plain(result)
    place = {"line": row.line} if row and row.line else {}
    return json.dumps(place | record, ensure_ascii=False).translate(_LINE_ENDS)


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list) or hasattr(value, "tolist"):
        return [_plain(item) for item in (value if isinstance(value, list) else value.tolist())]
    return None if isinstance(value, float) and not math.isfinite(value) else value
