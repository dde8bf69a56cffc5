"""Tokenises a long text in pieces, so that the memory needed does not grow with the text.

No function here adds special tokens.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING

from cutaway.io.machine import check_memory

if TYPE_CHECKING:
    from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer

_PART, _OVERLAP = 16_384, 1024  # characters
_BYTES_PER_CHARACTER = 64


def check_room_to_tokenise(characters: int) -> None:
    """Refuses to tokenise a text in one piece if the machine lacks the memory for it."""
    check_memory(
        _BYTES_PER_CHARACTER * characters, f"Tokenising {characters:,} characters", "Split the text."
    )


def has_over(tokenizer: Tokenizer, text: str, count: int) -> bool:
    """Whether the text has more than `count` tokens. It reads only as far as it takes to tell."""
    return next(islice(stream_ids(tokenizer, text), count, None), None) is not None


def first_ids(tokenizer: Tokenizer, text: str, count: int) -> list[int]:
    """The ids of the first `count` tokens, or of all of them if there are fewer."""
    return list(islice(stream_ids(tokenizer, text), count))


def last_ids(tokenizer: Tokenizer, text: str, count: int) -> list[int]:
    """The ids of the last `count` tokens, or of all of them if there are fewer."""
    return list(deque(stream_ids(tokenizer, text), maxlen=count))


def stream_ids(tokenizer: Tokenizer, text: str | Iterable[str]) -> Iterator[int]:
    """The id of every token of a text, which is given whole or as consecutive blocks."""
    blocks = (text[at : at + _PART] for at in range(0, len(text), _PART)) if isinstance(text, str) else text
    held, done = "", 0  # the tokens that start before `done` have been given
    for block in blocks:
        held += block
        if len(held) >= done + _PART + _OVERLAP:
            end = len(held) - _OVERLAP
            yield from _tokens_between(tokenizer, held, done, end)
            held, done = held[end - _OVERLAP :], _OVERLAP
    yield from _tokens_between(tokenizer, held, done, len(held) + 1)


def _tokens_between(tokenizer: Tokenizer, text: str, start: int, end: int) -> list[int]:
    encoding = tokenizer.encode(text, special=False)
    return [token for token, (at, _) in zip(encoding.ids, encoding.offsets, strict=True) if start <= at < end]
