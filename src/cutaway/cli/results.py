"""Where a command's results go: to the terminal, as JSON Lines, or into a table beside their rows."""

import csv
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Generic, TypeVar

from cutaway.cli.terminal import progress
from cutaway.errors import CutawayError
from cutaway.files import replacing

if TYPE_CHECKING:
    from cutaway.inputs.row import Row

Result = TypeVar("Result")

SUFFIXES = (".csv", ".tsv", ".jsonl")
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Form(Generic[Result]):
    """How a command shows a result: to a person, and as cells of a table."""

    text: Callable[["Row", Result], str]
    cells: Callable[[Result], Mapping[str, object]]


def check_output(output: Path | None, source: Path | None, suffixes: tuple[str, ...] = SUFFIXES) -> None:
    if output is None:
        return
    if output.suffix.lower() not in suffixes:
        raise CutawayError(f"The format of {output} is not known. End its name in {', '.join(suffixes)}.")
    if output.is_dir():
        raise CutawayError(f"{output} is a folder. Name a file to write.")
    if source and source.exists() and output.exists() and output.samefile(source):
        raise CutawayError(f"{output} is the input. Write the results to another file.")


def report(
    results: Iterable[tuple["Row", Result]], form: Form[Result], output: Path | None, as_json: bool
) -> None:
    if output is None:
        for row, result in counted(results, shown=not sys.stdout.isatty()):
            print(json_line(result, row.line) if as_json else form.text(row, result))
        return
    suffix = output.suffix.lower()
    # Excel reads a table as UTF-8 only if it begins with a byte-order mark.
    encoding = "utf-8" if suffix == ".jsonl" else "utf-8-sig"
    with (
        replacing(output) as draft,
        draft.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        if suffix == ".jsonl":
            file.writelines(json_line(result, row.line) + "\n" for row, result in counted(results))
        else:
            _write_table(file, counted(results), form, "\t" if suffix == ".tsv" else ",")


def counted(results: Iterable[Result], shown: bool = True) -> Iterator[Result]:
    with progress("texts", shown) as update:
        for count, result in enumerate(results, 1):
            update(count, None)
            yield result


def json_line(result: object, line: int | None = None) -> str:
    return json.dumps(({"line": line} if line else {}) | _plain(result), ensure_ascii=False).translate(
        _LINE_ENDS
    )


# Some readers end a line at these too.
_LINE_ENDS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list) or hasattr(value, "tolist"):
        return [_plain(item) for item in (value if isinstance(value, list) else value.tolist())]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _write_table(
    file: IO[str], results: Iterable[tuple["Row", Result]], form: Form[Result], separator: str
) -> None:
    writer = csv.writer(file, delimiter=separator)
    for index, (row, result) in enumerate(results):
        given = row.cells or [("text", row.text), *([] if row.pair is None else [("pair", row.pair)])]
        names, own = [name for name, _ in given], form.cells(result)
        if index == 0:
            writer.writerow(
                map(_inert, [*names, *(f"result_{name}" if name in names else name for name in own)])
            )
        writer.writerow(map(_inert, [*(cell for _, cell in given), *own.values()]))


def _inert(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
