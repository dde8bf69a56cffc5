"""JSON Lines, with an object or a string on each line, or one JSON array of them."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from cutaway.errors import CutawayError, listing, suggest
from cutaway.io.decoding import TextFile
from cutaway.io.files import check_nesting, too_deep
from cutaway.io.limits import MAX_COLUMNS, MAX_LINE
from cutaway.io.row import FENCE, Row, folded, places_of, quoted_names

_DECODER = json.JSONDecoder(strict=False)
_OPENING = re.compile(r'\s*(\{\s*"[^"\n]*"\s*:|\[\s*\{\s*"[^"\n]*"\s*:|\[\s*"[^"\n]*"\s*[,\]])')
_COMMENTS = ("#", "//")
_HEAD = 10  # lines that are searched for the opening
_NEXT_ITEM = re.compile(r"[^\s,]")


def is_json(file: TextFile) -> bool:
    """Whether a file opens as JSON does: with an object, or with an array of texts or objects."""
    lines = [line for line in file.head(_HEAD, wait=False) if not line.startswith(_COMMENTS)]
    if "".join(lines).strip("[{ \t\n") == "":  # a pipe has not yet given enough to tell
        lines = [line for line in file.head(_HEAD) if not line.startswith(_COMMENTS)]
    return bool(_OPENING.match("".join(lines)))


def json_rows(file: TextFile, columns: list[str | None]) -> Iterator[Row]:
    # It is all read once first, so that a fault is found before any work is done and every key is known.
    keys: dict[str, str] = {}
    for row in _rows(file, columns):
        keys |= {key: "" for key, _ in row.cells}
        if len(keys) > MAX_COLUMNS:
            raise CutawayError(
                f"{file.name}, line {row.line:,}: the objects so far have {len(keys):,} keys, but a "
                f"file can have at most {MAX_COLUMNS:,} columns. Put the rare ones in an object of their own."
            )
    return (replace(row, cells=list((keys | dict(row.cells)).items())) for row in _rows(file, columns))


def _rows(file: TextFile, columns: list[str | None]) -> Iterator[Row]:
    first_key = None
    for line, record in json_items(file):
        try:
            if isinstance(record, str) and columns == [None]:
                yield Row(record, line=line, cells=[("text", record)])
                continue
            pair_keys = [_key(record, column) for column in columns[1:]]
            keys = [_key(record, columns[0], taken=pair_keys), *pair_keys]
            first_key = first_key or keys[0]
            if folded(keys[0]) != folded(first_key):
                raise CutawayError(
                    f"the text seems to be {keys[0]!r} here, but {first_key!r} above. Name one with `column`."
                )
        except CutawayError as error:
            raise CutawayError(f"{file.name}, line {line:,}: {error}") from None
        text, *pair = (_text(record[key]) for key in keys)
        cells = [(key, _cell(value)) for key, value in record.items()]
        yield Row(text, pair[0] if pair else None, line, cells, columns=tuple(keys), record=record)


def json_items(file: TextFile) -> Iterator[tuple[int, Any]]:
    """Each item, with the line that it begins on."""
    for line, item in _array_items(file) if file.first_line().startswith("[") else _line_items(file):
        check_nesting(item, f"{file.name}, line {line:,}: it")
        yield line, item


def _line_items(file: TextFile) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip() and not FENCE.fullmatch(line) and not line.startswith(_COMMENTS):
            try:
                yield number, _DECODER.decode(line.rstrip().removesuffix(","))
            except (ValueError, RecursionError) as error:
                raise _invalid(file, number, error) from None


def _array_items(file: TextFile) -> Iterator[tuple[int, Any]]:
    """The items of a file that is one JSON array. It has to be held whole, so its size is limited."""
    text = ""
    for block in file.blocks():
        text += block
        if len(text) > MAX_LINE:
            raise CutawayError(
                f"{file.name} is a JSON array of over {MAX_LINE:,} characters. Save it as JSON Lines."
            )
    end, counted, line = text.index("[") + 1, 0, 1
    while True:
        start = found.start() if (found := _NEXT_ITEM.search(text, end)) else len(text)
        line, counted = line + text.count("\n", counted, start), start
        if text.startswith("]", start) and not text[start + 1 :].strip("`\n\t "):
            return
        try:
            item, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise _invalid(file, getattr(error, "lineno", line), error) from None
        yield line, item


def _invalid(file: TextFile, line: int, error: Exception) -> CutawayError:
    if isinstance(error, RecursionError):
        return too_deep(f"{file.name}, line {line:,}: it")
    located = (
        isinstance(error, json.JSONDecodeError)
        and f"{error.msg.removesuffix(' at')} at character {error.colno}"
    )
    return CutawayError(f"{file.name}, line {line:,}: it is not valid JSON ({located or error}).")


def _key(record: Any, column: str | None, taken: list[str] | None = None) -> str:
    """The key that `column` means. For None, it is the text's, which is none of those already `taken`."""
    if not isinstance(record, dict):
        raise CutawayError(f"it holds a {type(record).__name__}. Put one object on each line.")
    if not record:
        raise CutawayError("the object is empty. Complete or remove it.")
    keys: list[str] = list(record)
    places = [at for at in places_of(column, keys) if column is not None or keys[at] not in (taken or ())]
    if column is None and len(keys) == 1 and isinstance(record[keys[0]], str | None):
        places = [0]
    if column is None and len(places) > 1:
        candidates = quoted_names(keys[place] for place in places)
        raise CutawayError(f"the text could be any of the keys {candidates}. Name one with `column`.")
    if len(places) != 1:
        fault = f"there is no one key {column!r}" if column else "no key is clearly the text"
        raise CutawayError(
            f"{fault} among {listing(keys, 12)}.{suggest(column or '', keys)} Name one with `column`."
        )
    key = keys[places[0]]
    if isinstance(record[key], bool) or not isinstance(record[key], str | int | float | None):
        raise CutawayError(f"{key} is {json.dumps(record[key]):.40}, which is not text.")
    return key


def _text(value: object) -> str:
    """Python writes a missing value of pandas as NaN, where JSON would have null."""
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value)


def _cell(value: object) -> str:
    """A value as a table's cell holds it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
