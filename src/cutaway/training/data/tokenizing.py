"""From the files to tokenised documents, as each objective needs them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from cutaway.checkpoints.checkpoint import Checkpoint
from cutaway.checkpoints.tokenizers.chat_template import ChatTemplate
from cutaway.checkpoints.tokenizers.long_text import stream_ids
from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer, check_text
from cutaway.errors import CutawayError, warn
from cutaway.io.row import Row
from cutaway.tasks.generation.prefixes import shared_length
from cutaway.training.data.conversations import UNSCORED, Conversation, conversations
from cutaway.training.data.corpus import Document
from cutaway.training.data.documents import documents, labelled_rows
from cutaway.training.data.labels import label_key, label_numbers
from cutaway.training.settings import Objective, Reading


def rows(paths: Sequence[Path], reading: Reading) -> Iterator[tuple[Row, str]]:
    for path in paths:
        yield from labelled_rows(path, **vars(reading))


def plain_text(paths: Sequence[Path], objective: Objective, reading: Reading) -> Iterator[str]:
    """All that a tokenizer will meet, in blocks."""
    if objective == "classify":
        yield from (text for row, _ in rows(paths, reading) for text in (row.text, row.pair or ""))
        return
    for path in paths:
        if objective == "chat":
            for _, messages in conversations(path, reading.column, reading.encoding):
                yield from (f"{message['role']}:\n{message['content']}\n" for message in messages)
        else:
            yield from chain.from_iterable(documents(path, reading.column, reading.encoding))


class Encoder:
    """`limit` is the most tokens that a row or conversation may have."""

    def __init__(
        self, model: Checkpoint, tokenizer: Tokenizer, objective: Objective, reading: Reading, limit: int
    ) -> None:
        self._model, self._tokenizer = model, tokenizer
        self._objective, self._reading, self._limit = objective, reading, limit
        self._notices: Counter[str] = Counter()
        unknown = tokenizer.special_id("unk_token")
        self.unknown = None if unknown == tokenizer.special_id("eos_token") else unknown  # as GPT-2 has it

    def documents(self, path: Path) -> Iterator[Document]:
        read = {"classify": self._rows, "chat": self._conversations}.get(self._objective, self._texts)
        self._notices.clear()
        yield from read(path)
        for notice, count in self._notices.items():
            warn(f"In {path}, {notice}: {count:,}.")

    def _texts(self, path: Path) -> Iterator[Document]:
        """A masked model's special tokens are added to each window instead."""
        causal = self._objective == "causal"
        start, end = (
            [token] if causal and token is not None else []
            for token in (self._model.start_token(), self._tokenizer.special_id("eos_token"))
        )
        for blocks in documents(path, self._reading.column, self._reading.encoding):
            ids = stream_ids(self._tokenizer, blocks)
            if (first := next(ids, None)) is not None:
                yield Document(chain(start, [first], ids, end))

    def _rows(self, path: Path) -> Iterator[Document]:
        model = self._model.architecture
        numbers = label_numbers(model.labels)
        cutter = self._tokenizer.copy_of_core()
        room = self._limit - cutter.num_special_tokens_to_add(bool(self._reading.pair_column))
        if room < 2:
            raise CutawayError(f"{self._limit} tokens leave no room for text. Raise --tokens or the context.")
        cutter.enable_truncation(self._limit)  # of a pair, the longer text gives way first
        for row, label in rows([path], self._reading):
            if not row.text or not label:
                self._notices["rows left out for having no text, or a label that is empty or NA"] += 1
                continue
            check_text(row.text + (row.pair or ""))
            encoding = cutter.encode(row.text, row.pair)
            if encoding.overflowing:
                self._notices[f"rows cut to {self._limit:,} tokens"] += 1
            segments = (
                encoding.type_ids
                if model.segments > 1 and self._tokenizer.gives_segments
                else [0] * len(encoding)
            )
            yield Document(encoding.ids, segments, numbers[label_key(label)])

    def _conversations(self, path: Path) -> Iterator[Document]:
        template, ends = (
            ChatTemplate(self._tokenizer, self._model.architecture.name),
            self._model.end_tokens(),
        )
        for line, messages in conversations(path, self._reading.column, self._reading.encoding):
            try:
                parts = list(_marked_replies(template, messages, ends, self._limit + 1))
            except CutawayError as error:
                raise CutawayError(f"{path}, line {line:,}: {error}") from None
            if not parts:
                self._notices['conversations left out for having no reply with the role "assistant"'] += 1
            for ids, marks in parts:
                kept = self._limit + 1  # the last token is only predicted
                if not any(marks[1:kept]):
                    self._notices[f"conversations left out, as no reply is within {kept - 1:,} tokens"] += 1
                    continue
                if len(ids) > kept:
                    self._notices[f"conversations cut to {self._limit:,} tokens"] += 1
                yield Document(ids[:kept], marks[:kept])


def _marked_replies(
    template: ChatTemplate, messages: Conversation, ends: Iterable[int], most: int
) -> Iterator[tuple[list[int], list[int]]]:
    """The conversation's tokens, with a mark on those that the assistant would generate.

    Some templates rewrite earlier turns, as those that drop past reasoning do. Each such turn is then given
    apart, as the model will see it. It stops at the first reply that begins past `most` tokens.
    """
    ids: list[int] = []
    marks: list[int] = []
    for turn, message in enumerate(messages):
        if message["role"] != "assistant" or not turn or UNSCORED in message:
            continue
        prompt, whole = template.encode(messages[:turn]), template.encode(messages[: turn + 1], prompt=False)
        # A reply's first characters can join the prompt's last token.
        start = shared_length(prompt, whole)
        stop = max((at + 1 for at in range(start, len(whole)) if whole[at] in ends), default=len(whole))
        if whole[: len(ids)] != ids:
            yield ids, marks
            marks = []
        ids, marks = whole[:stop], marks + [int(at >= start) for at in range(len(marks), stop)]
        if start > most:  # going on would encode each longer beginning, only for it to be cut off
            break
    if ids:
        yield ids, marks
