"""Conversations to train on: lists of messages, or prompts with their completions."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from cutaway.errors import CutawayError
from cutaway.io.decoding import open_text
from cutaway.io.reader import FORMATS, read_rows
from cutaway.io.records import json_items
from cutaway.io.row import folded

Conversation = list[dict[str, str]]

UNSCORED = "unscored"  # the key of a reply that its file gives a weight of 0

_LISTS = ("messages", "conversations", "conversation")
_REPLIES = ("completion", "response", "answer", "output")
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}


def conversations(path: Path, column: str | None, encoding: str | None) -> Iterator[tuple[int, Conversation]]:
    """Each with its line. `column` is the key of the list of messages."""
    for line, record in _records(path, encoding):
        try:
            yield line, [_message(message) for message in _messages(record, column)]
        except CutawayError as error:
            raise CutawayError(f"{path}, line {line:,}: {error}") from None


def has_conversations(path: Path, column: str | None, encoding: str | None) -> bool:
    if path.suffix.lower() in FORMATS:
        with suppress(CutawayError, StopIteration):
            _messages(next(_records(path, encoding))[1], column)
            return True
    return False


def _records(path: Path, encoding: str | None) -> Iterator[tuple[int, Any]]:
    if FORMATS.get(path.suffix.lower()) in ("csv", "tsv"):
        yield from ((row.line or 0, dict(row.cells)) for row in read_rows(path, "prompt", None, encoding))
    else:
        with open_text(path, encoding) as file:
            yield from json_items(file)


def _messages(record: Any, column: str | None) -> list[Any]:
    if isinstance(found := _first(record, *([folded(column)] if column else _LISTS)), list):
        return found
    prompt, reply = _first(record, "prompt"), _first(record, *_REPLIES)
    if column or prompt is None or reply is None:
        raise CutawayError(
            f'there is no list under "{column or "messages"}". Each line needs one, of objects with a "role" '
            'and "content", or else a "prompt" and "completion". Name another key with --column.'
        )
    if isinstance(prompt, list) and isinstance(reply, list):
        return [*prompt, *reply]
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]


def _message(message: Any) -> dict[str, str]:
    role, content = _first(message, "role", "from"), _first(message, "content", "value")
    if _first(message, "tool calls"):
        raise CutawayError("a message has tool_calls, which cannot be trained on. Write them as its text.")
    if isinstance(content, list) and all(isinstance(_first(part, "text"), str) for part in content):
        content = "\n".join(_first(part, "text") for part in content)
    if not isinstance(role, str) or not isinstance(content, str):
        raise CutawayError(
            f'a message needs a "role" and "content" that are text, but one is {json.dumps(message):.80}.'
        )
    mark = {UNSCORED: "yes"} if _first(message, "weight") == 0 else {}
    return {"role": _ROLES.get(folded(role), folded(role)), "content": content} | mark


def _first(record: Any, *keys: str) -> Any:
    """The value of the first of these keys that an object has, in any case and spacing."""
    values = {folded(key): value for key, value in record.items()} if isinstance(record, dict) else {}
    return next((values[key] for key in keys if key in values), None)
