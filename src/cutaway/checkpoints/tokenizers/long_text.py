"""Tokenises a long text in pieces, giving the tokens that the whole would give, in bounded memory.

The tokenizers library needs hundreds of bytes for each character that it is given. So a text is read into a
short buffer, and three steps repeat:

1. Tokenise the buffer. Tokens near its end may change with the text that follows, so they are held back.
2. Hand out the tokens before those.
3. Shorten the buffer, and check that it still gives the very tokens that were held back.

The check means that no rule is needed for where each kind of tokenizer may be cut. The functions here add no
special tokens: special_tokens.py does that.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer
from cutaway.errors import CutawayError

PIECE = 16_384  # characters that are read at a time; a text no longer than this is tokenised whole

_HELD_CHARACTERS, _HELD_TOKENS = 1024, 128  # at least this much of the buffer's end is held back
_CONTEXT_TOKENS = 16  # the buffer keeps this many of the tokens that were handed out, as context
_CUTS_TRIED = 128
_MAX_BUFFER = 1 << 18  # characters
_MAX_LOOKAHEAD = 1 << 24  # characters

_Table = NDArray[np.int64]  # one row for each token, whose columns are the fields of Token
_ID, _START, _END = range(3)


class Token(NamedTuple):
    id: int
    start: int  # where it lies in the whole text, in characters
    end: int
    starts_word: bool  # whether the pre-tokenizer split the text just before it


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
    if isinstance(text, str) and len(text) <= PIECE:
        return iter(tokenizer.encode(text, special=False).ids)
    return chain.from_iterable(table[:, _ID].tolist() for table in _tables(tokenizer, text))


def stream_tokens(tokenizer: Tokenizer, text: str | Iterable[str]) -> Iterator[Token]:
    """As `stream_ids`, with each token's place in the text."""
    for table in _tables(tokenizer, text):
        for token, start, end, starts_word in table.tolist():
            yield Token(token, start, end, bool(starts_word))


class _Reader:
    """Reads a text from the beginning, and can look at what has not been read yet."""

    def __init__(self, text: str | Iterable[str]) -> None:
        self._blocks = iter([text] if isinstance(text, str) else text)
        self._text, self._at = "", 0

    def peek(self, skip: int, count: int) -> str:
        while len(self._text) < self._at + skip + count and (block := next(self._blocks, None)) is not None:
            self._text, self._at = self._text[self._at :] + block, 0
        return self._text[self._at + skip : self._at + skip + count]

    def read(self, count: int) -> str:
        text = self.peek(0, count)
        self._at += len(text)
        return text

    def after_repeats(self, unit: str) -> str:
        """The text that comes next, once every whole copy of `unit` has been skipped."""
        skip = 0
        for copies in (unit * 4096, unit * 64, unit):
            while skip < _MAX_LOOKAHEAD and self.peek(skip, len(copies)) == copies:
                skip += len(copies)
        return self.peek(skip, _HELD_CHARACTERS)

    def after_white_space(self) -> str:
        skip = 0
        while skip < _MAX_LOOKAHEAD and self.peek(skip, PIECE).isspace():
            skip += PIECE
        return self.peek(skip, PIECE + _HELD_CHARACTERS).lstrip()[:_HELD_CHARACTERS]


@dataclass(frozen=True)
class _Buffer:
    """Some characters of a text, in order."""

    text: str
    positions: NDArray[np.int64]  # of each character in the whole text, and then of the next to be read

    def extended(self, text: str) -> "_Buffer":
        added = self.positions[-1] + np.arange(1, len(text) + 1)
        return _Buffer(self.text + text, np.concatenate([self.positions, added]))

    def without(self, start: int, end: int) -> "_Buffer":
        return _Buffer(self.text[:start] + self.text[end:], np.delete(self.positions, slice(start, end)))

    def tokenise(self, tokenizer: Tokenizer, ahead: str = "") -> _Table:
        """Its tokens, if the text `ahead` came next."""
        encoding = tokenizer.encode(self.text + ahead, special=False)
        words = encoding.word_ids
        table = np.empty((len(words), 4), np.int64)
        offsets = np.fromiter(chain.from_iterable(encoding.offsets), np.int64).reshape(-1, 2)
        table[:, _ID] = encoding.ids
        table[:, _START : _END + 1] = self.positions[np.minimum(offsets, len(self.text))]
        table[:, -1] = [word != before for before, word in zip([-1, *words], words, strict=False)]
        return table[offsets[:, 0] < len(self.text)] if ahead else table


def _tables(tokenizer: Tokenizer, text: str | Iterable[str]) -> Iterator[_Table]:
    reader, buffer = _Reader(text), _Buffer("", np.zeros(1, np.int64))
    done = 0  # every token that starts before this position has been handed out
    while True:
        buffer = buffer.extended(reader.read(max(PIECE, len(buffer.text))))
        table = buffer.tokenise(tokenizer)
        if not reader.peek(0, 1):
            yield _from(table, done)
            return
        if ahead := _after_run(reader, buffer, table):
            table = buffer.tokenise(tokenizer, ahead)
        new = _from(table, done)
        if len(new) > _HELD_TOKENS:
            done = max(done, min(new[-_HELD_TOKENS, _START], buffer.positions[-_HELD_CHARACTERS]))
            yield new[new[:, _START] < done]
        buffer = _shortened(tokenizer, buffer, ahead, table, done)


def _from(table: _Table, position: int) -> _Table:
    rows: _Table = table[table[:, _START] >= position]
    return rows


def _after_run(reader: _Reader, buffer: _Buffer, table: _Table) -> str:
    """If the buffer ends in the middle of a run, such as "-----" or white space, the text that ends the run.

    How a run's first tokens fall can depend on its end, however far away that is. Unigram puts the odd piece
    first, and a mask token may swallow all the white space before it.
    """
    tail, period = buffer.text[-_HELD_CHARACTERS // 2 :], _period(table)
    is_periodic = 0 < period <= len(tail) // 2 and tail[period:] == tail[:-period]
    ahead = reader.after_repeats(tail[-period:]) if is_periodic else ""
    if tail.isspace() and not ahead.strip():
        ahead += reader.after_white_space()
    return ahead


def _period(table: _Table) -> int:
    """If the last tokens repeat, the number of characters after which they do. Otherwise 0."""
    recent = table[-_HELD_TOKENS // 2 : -_CONTEXT_TOKENS]  # the very last tokens may be a remainder
    for count in range(1, len(recent) // 2):
        change = recent[count:] - recent[:-count]
        if not change[:, _ID].any() and change[0, _START] and (change[:, _START] == change[0, _START]).all():
            return int(change[0, _START])
    return 0


def _shortened(tokenizer: Tokenizer, buffer: _Buffer, ahead: str, table: _Table, done: int) -> _Buffer:
    """A shorter buffer that gives the same tokens from the position `done` on."""
    held = _from(table, done)

    def agrees(shorter: _Buffer) -> bool:
        return np.array_equal(_from(shorter.tokenise(tokenizer, ahead), done), held)

    # Drop the beginning. A cut between tokens can still put the rest out of step, as when the tokenizer
    # adds a space to every text or splits digits in threes, so try a character earlier until it does not.
    if (first := len(table) - len(held) - _CONTEXT_TOKENS) > 0:
        cut = int(buffer.positions.searchsorted(table[first, _START]))
        options = (buffer.without(0, end) for end in range(cut, max(0, cut - _CUTS_TRIED), -1))
        buffer = next(filter(agrees, options), buffer)

    # Drop the middle of any long stretch in which no token starts or ends: spaces that the tokenizer
    # ignores, or an enormous word that is one unknown token.
    edges = np.union1d(buffer.positions.searchsorted(table[:, _START : _END + 1]), [0, len(buffer.text)])
    for gap in np.flatnonzero(np.diff(edges) > 2 * _HELD_CHARACTERS)[::-1]:
        shorter = buffer.without(edges[gap] + _HELD_CHARACTERS // 2, edges[gap + 1] - _HELD_CHARACTERS // 2)
        buffer = shorter if agrees(shorter) else buffer

    if len(buffer.text) > _MAX_BUFFER:
        raise CutawayError(
            f"The tokenizer finds nowhere to split the {len(buffer.text):,} characters that follow character "
            f"{buffer.positions[0]:,}, and it takes at most {_MAX_BUFFER:,} at once. Split the text there."
        )
    return buffer
