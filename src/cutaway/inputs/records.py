"""JSON Lines: an object or a string on each line."""

import json
from collections import deque
from collections.abc import Iterator
from typing import Any

from cutaway.errors import CutawayError, listing, suggest
from cutaway.inputs.decoding import TextFile
from cutaway.inputs.row import USUAL_COLUMNS, Row, matching


def json_rows(file: TextFile, columns: list[str | None]) -> Iterator[Row]:
    deque(_rows(file, columns), maxlen=0)  # so that a fault is found before any work is done
    return _rows(file, columns)


def _rows(file: TextFile, columns: list[str | None]) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            try:
                yield _row(json.loads(line, strict=False), columns, number)
            except (ValueError, RecursionError) as error:
                reason = (
                    f"{error.msg.removesuffix(' at')} at character {error.colno}"
                    if isinstance(error, json.JSONDecodeError)
                    else error
                )
                raise CutawayError(
                    f"{file.name}, line {number:,}: it is not valid JSON ({reason}). "
                    "Put one whole object on each line."
                ) from None
            except CutawayError as error:
                raise CutawayError(f"{file.name}, line {number:,}: {error}") from None


def _row(record: Any, columns: list[str | None], line: int) -> Row:
    if isinstance(record, str) and columns == [None]:
        return Row(record, line=line)
    if not isinstance(record, dict):
        raise CutawayError(f"it holds a {type(record).__name__}. Put one object on each line.")
    text, *pair = (_value(record, column) for column in columns)
    cells = [
        (key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for key, value in record.items()
    ]
    return Row(text, pair[0] if pair else None, line, cells)


def _value(record: dict[str, Any], column: str | None) -> str:
    keys = list(record)
    places = next(
        filter(None, (matching(name, keys) for name in (USUAL_COLUMNS if column is None else [column]))), []
    )
    if column is None and len(keys) == 1:
        places = [0]
    if len(places) != 1:
        fault = f"there is no one key {column!r}" if column else "no key is clearly the text"
        raise CutawayError(
            f"{fault} among {listing(keys, 12)}.{suggest(column or '', keys)} Name one with --column."
        )
    value = record[keys[places[0]]]
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise CutawayError(f"{keys[places[0]]} is {json.dumps(value):.40}, which is not text.")
    return str(value)
