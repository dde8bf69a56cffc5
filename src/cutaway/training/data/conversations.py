"""Reads conversations to train on: lists of messages, or prompts with their completions."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cutaway.errors import CutawayError, quoted
from cutaway.io.decoding import TextFile, open_text
from cutaway.io.reader import FORMATS, read_rows
from cutaway.io.records import is_json, json_items
from cutaway.io.row import folded
from cutaway.io.table_layout import find_layout
from cutaway.training.settings import Reading

Message = dict[str, Any]

# The keys of a row, best first.
_MESSAGES = ("messages", "conversations", "conversation")
_SYSTEM = ("system", "system prompt", "system message")
_PROMPTS = ("prompt", "instruction", "question", "query", "input")
_CONTEXTS = ("input", "context")  # what an instruction or question is about, as in Alpaca and Dolly
_REPLIES = ("completion", "response", "answer", "output")

_ROLES = {
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "model", "bot", "ai"), "assistant"),
    **dict.fromkeys(("observation", "function response", "tool response"), "tool"),
    "developer": "system",
}
_TOOL_CALLS = ("tool calls", "tool call", "function call")  # as a message's key, or as its role
_TEMPLATE_INPUTS = ("tools", "functions", "documents", "chat template kwargs")


@dataclass(frozen=True)
class Conversation:
    line: int  # where it begins in its file
    messages: list[Message]  # each has a role and content, and any other keys that the file gave it
    targets: list[int]  # the indices of the replies to learn
    read_keys: list[str]  # the keys of the row that it was made from
    other_cells: list[tuple[str, Any]]  # the row's remaining keys and values, except copies of a message


class _Fields:
    """A JSON object whose keys are found in any case and spacing. It remembers which have been taken."""

    def __init__(self, value: Any) -> None:
        self.rest: dict[str, Any] = dict(value) if isinstance(value, dict) else {}
        self.taken: list[str] = []

    def find(self, *names: str) -> str | None:
        """The key that matches the earliest of these names, preferring one whose value is not null."""
        keys = [key for name in names for key in self.rest if folded(key) == name]
        return min(keys, key=lambda key: self.rest[key] is None, default=None)

    def take(self, *names: str) -> Any:
        if (key := self.find(*names)) is None:
            return None
        self.taken.append(key)
        return self.rest.pop(key)


def conversations(path: Path, reading: Reading) -> Iterator[Conversation]:
    """The `column` of `reading` is the key of the list of messages, if that is not a usual one."""
    for line, row in _rows(path, reading["encoding"]):
        try:
            yield _conversation(line, _Fields(row), reading["column"])
        except CutawayError as error:
            raise CutawayError(f"{path}, line {line:,}: {error}") from None


def has_conversations(path: Path, reading: Reading) -> bool:
    if path.suffix.lower() in FORMATS:
        with suppress(CutawayError, StopIteration):  # a fault is reported when the file is read in earnest
            _turns(_Fields(next(_rows(path, reading["encoding"]))[1]), reading["column"])
            return True
    return False


def is_empty(value: Any) -> bool:
    """Whether it is one of the values that exports write for a key that a row does not use."""
    return value in (None, [], {}) or (isinstance(value, str) and value.strip() in ("", "[]", "{}", "null"))


def _rows(path: Path, encoding: str | None) -> Iterator[tuple[int, Any]]:
    form = FORMATS.get(path.suffix.lower())
    with open_text(path, encoding) as file:
        if form == "json" or (form is None and is_json(file)) or not file.first_line():
            yield from json_items(file)
            return
        column = next((name for name in (*_MESSAGES, *_PROMPTS) if _has_column(file, name)), "prompt")
    yield from ((row.line or 0, dict(row.cells)) for row in read_rows(path, column, None, encoding))


def _has_column(file: TextFile, name: str) -> bool:
    """A table's header is found by the name of one of its columns."""
    with suppress(CutawayError):
        return bool(find_layout(file, name, ","))
    return False


def _conversation(line: int, row: _Fields, column: str | None) -> Conversation:
    turns = _turns(row, column)
    for key in filter(None, map(row.find, _TEMPLATE_INPUTS)):
        if not is_empty(row.rest[key]):
            raise CutawayError(
                f'the row has "{key}", which cannot be given to the chat template in training. Remove the '
                "key, and write what the model should see in a system message."
            )
    read = [_message(turn) for turn in (*_history(row.take("history")), *turns)]
    if not is_empty(system := row.take(*_SYSTEM)):
        first, _ = _message({"role": "system", "content": system})
        if not read or read[0][0]["role"] != "system":
            read.insert(0, (first, False))
        elif read[0][0] != first:
            raise CutawayError(f'the row has "{row.taken[-1]}" and a different system message. Keep one.')
    # A greeting that opens a conversation answers nothing, so the model is only shown it.
    targets = [turn for turn, (_, is_target) in enumerate(read) if is_target and turn]
    messages = [message for message, _ in read]
    said = [message["content"] for message in messages]  # some data sets repeat the prompt beside the list
    others = [(key, value) for key, value in row.rest.items() if value not in said]
    return Conversation(line, messages, targets, row.taken, others)


def _turns(row: _Fields, column: str | None) -> list[Any]:
    """The row's messages as they are written, or those that its prompt and completion stand for."""
    names = [folded(column)] if column else _MESSAGES
    if (key := row.find(*names)) and isinstance(turns := _parsed(row.rest[key]), list):
        row.take(*names)
        return turns
    if column or row.find(*_PROMPTS) is None or row.find(*_REPLIES) is None:
        raise CutawayError(
            f'there is no list under "{column or "messages"}". Each row needs one, of objects with a "role" '
            'and "content", or else a "prompt" and "completion". Name another key with `column`.'
        )
    prompt, reply = row.take(*_PROMPTS), row.take(*_REPLIES)
    if not isinstance(prompt, list):
        parts = [_text(part) for part in (prompt, row.take(*_CONTEXTS)) if not is_empty(part)]
        prompt = [{"role": "user", "content": "\n\n".join(parts)}]
    if not isinstance(reply, list):
        text = "" if reply is None else _text(reply)
        reply = [{"role": "assistant", "content": text, "weight": int(bool(text.strip()))}]
    return [*prompt, *reply]


def _history(value: Any) -> list[Any]:
    """Earlier turns: pairs of a question and its answer, or messages."""
    if is_empty(value):
        return []
    if not isinstance(history := _parsed(value), list):
        raise CutawayError(f'"history" should be a list of [question, answer], but it is {quoted(value)}.')
    turns = []
    for item in history:
        match item:
            case [question, answer]:
                turns += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
            case _:
                turns.append(item)
    return turns


def _message(turn: Any) -> tuple[Message, bool]:
    """The message as a chat template takes it, and whether it is a reply to learn."""
    fields = _Fields(turn)
    role, content = fields.take("role", "from"), fields.take("content", "value")
    calls = [key for key in fields.rest if folded(key) in _TOOL_CALLS and not is_empty(fields.rest[key])]
    if calls or (isinstance(role, str) and folded(role) in _TOOL_CALLS):
        raise CutawayError(
            f"a message {f'has {calls[0]}' if calls else f'has the role {role}'}, but tool calls cannot be "
            "trained on. Write the call as the text of an assistant's message, in the model's own format."
        )
    if isinstance(content, list):
        parts = [_Fields(part).take("text") for part in content]
        content = "\n".join(parts) if all(isinstance(part, str) for part in parts) else None
    if not isinstance(role, str) or not isinstance(content, str):
        raise CutawayError(
            f'a message needs a "role" and "content" that are text, but one is {json.dumps(turn):.80}.'
        )
    role, weight = _ROLES.get(folded(role), folded(role)), fields.take("weight", "train", "training")
    if weight not in (None, 0, 1):
        raise CutawayError(
            f'a message has "{fields.taken[-1]}": {quoted(weight)}. Use 1 to learn a reply, or 0 to only '
            "show it."
        )
    others = {key: value for key, value in fields.rest.items() if not is_empty(value)}
    return {"role": role, "content": content} | others, role == "assistant" and weight != 0


def _parsed(value: Any) -> Any:
    """A table's cell holds a list as JSON text."""
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise CutawayError(f"a prompt or completion should be text, but one is {quoted(value)}.")
    return str(value)
