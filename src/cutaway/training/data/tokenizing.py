"""Turns the files into tokenised documents, in the way that each objective needs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from cutaway.checkpoints.checkpoint import Checkpoint
from cutaway.checkpoints.tokenizers.chat_template import ChatTemplate
from cutaway.checkpoints.tokenizers.long_text import stream_ids
from cutaway.checkpoints.tokenizers.special_tokens import with_special_tokens
from cutaway.errors import CutawayError, warn
from cutaway.io.limits import MAX_TRAINING_ROW
from cutaway.io.row import Row
from cutaway.tasks.chunks import Fitter
from cutaway.tasks.runner import Preprocessor
from cutaway.training.data.conversations import Conversation, conversations
from cutaway.training.data.corpus import IN_SOURCE, NEW_CHUNK, Document
from cutaway.training.data.examples import chunk_pooling
from cutaway.training.data.labels import LabelIds
from cutaway.training.data.pairs import FileAndTarget, pairs
from cutaway.training.data.replies import marked_replies, unused_keys
from cutaway.training.data.shuffling import stable_hash
from cutaway.training.data.tables import documents, labelled_rows
from cutaway.training.settings import Objective, Reading


def plain_text(files: Sequence[FileAndTarget], objective: Objective, reading: Reading) -> Iterator[str]:
    """All the text that a new tokenizer will meet, in blocks."""
    for path, target in files:
        if objective == "seq2seq":
            yield from (text for row in pairs(path, target, reading) for text in (row.text, row.pair or ""))
        elif objective == "classify":
            yield from (
                text for row, _ in labelled_rows(path, reading) for text in (row.text, row.pair or "")
            )
        elif objective == "chat":
            for conversation in conversations(path, reading):
                yield from (f"{one['role']}:\n{one['content']}\n" for one in conversation.messages)
        else:
            yield from chain.from_iterable(documents(path, reading))


class Encoder:
    """Tokenises files for one model. `limit` is the most tokens that the model is given at a time."""

    def __init__(
        self, model: Checkpoint, objective: Objective, reading: Reading, limit: int, truncate: bool
    ) -> None:
        assert model.tokenizer
        self._model, self._tokenizer, self._name = model, model.tokenizer, model.architecture.name
        self._objective, self._reading, self._limit, self._truncate = objective, reading, limit, truncate
        self._inputs = Preprocessor(model)
        self._notices: Counter[str] = Counter()
        self._checked_forms: set[int] = set()
        self.unused_keys: set[str] = set()  # keys of messages that the chat template ignores
        self.roles: set[str] = set()  # all that the messages have
        unknown = self._tokenizer.special_id("unk_token")
        # GPT-2 calls its end token its unknown token too, though it can spell any text.
        self.unknown = None if unknown == self._tokenizer.special_id("eos_token") else unknown

    def documents(self, path: Path, target: Path | None = None) -> Iterator[Document]:
        read = {"classify": self._rows, "chat": self._conversations}.get(self._objective, self._texts)
        self._notices.clear()
        yield from self._pairs(path, target) if self._objective == "seq2seq" else read(path)
        for notice, count in self._notices.items():
            warn(f"In {path}, {notice}: {count:,}.")

    def _texts(self, path: Path) -> Iterator[Document]:
        """A masked model's special tokens are not added here, but around each window."""
        causal = self._objective == "causal"
        start, end = (
            [token] if causal and token is not None else []
            for token in (self._model.start_token(), self._tokenizer.special_id("eos_token"))
        )
        for blocks in map(iter, documents(path, self._reading)):
            beginning = next(blocks, "")
            ids = stream_ids(self._tokenizer, chain([beginning], blocks))
            if (first := next(ids, None)) is not None:
                yield Document(chain(start, [first], ids, end), fingerprint=_fingerprint(beginning))

    def _rows(self, path: Path) -> Iterator[Document]:
        """A long row is cut or split into chunks just as `classify` will do it."""
        model = self._model.architecture
        label_ids = LabelIds(model.labels)
        fitter = Fitter(self._model, self._limit, "truncate" if self._truncate else "chunk")
        for row, cell in labelled_rows(path, self._reading):
            if not row.text or (label := label_ids.get(cell) if cell else None) is None:
                reason = "no text" if not row.text else f"{cell!r:.20} for a label" if cell else "no label"
                self._notices[f"rows left out for having {reason}"] += 1
                continue
            try:
                ids, marks = self._chunks(fitter, row)
            except CutawayError as error:
                raise CutawayError(f"{path}, line {row.line:,}: {error}") from None
            yield Document(ids, marks, label, _fingerprint(row.text, row.pair or ""))

    def _chunks(self, fitter: Fitter, row: Row) -> tuple[list[int], list[int]]:
        overlap = chunk_pooling(self._model.architecture, self._reading) != "mean"
        fitted, most = fitter.fit(row.text, row.pair, overlap), max(self._limit, MAX_TRAINING_ROW)
        if fitted.truncated:
            self._notices[f"rows cut to {self._limit:,} tokens"] += 1
        elif fitted.token_count > most:
            raise CutawayError(
                f"the row has {fitted.token_count:,} tokens, but at most {most:,} can be trained on as one "
                f"row. Split it, or pass `truncate=True` to keep {self._limit:,} tokens of each row."
            )
        ids: list[int] = []
        marks: list[int] = []
        for chunk in fitted.chunks:
            span = self._inputs.reading(chunk.span.ids, chunk.span.segments)
            first, *rest = span.segments or [0] * len(span.ids)
            source = span.source or ()
            marks += [first + (NEW_CHUNK if ids else 0), *rest, *[IN_SOURCE] * len(source)]
            ids += [*span.ids, *source]
        return ids, marks

    def _pairs(self, path: Path, targets: Path | None) -> Iterator[Document]:
        """A source has the special tokens that `generate` gives it, and a target those that `score` does."""
        special, _, (text_at,) = with_special_tokens(self._tokenizer, [])
        before, after = self._inputs.target_frame
        if not self._inputs.end_tokens.intersection(after):
            raise CutawayError("The tokenizer has no end token, so a target could not end. Choose another.")
        if (room := self._limit - len(special)) < 1 or self._limit < len(before):
            raise CutawayError(f"{self._limit} tokens leave no room for text. Raise `tokens` or the context.")
        for row in pairs(path, targets, self._reading):
            texts = row.text.strip(), (row.pair or "").strip()
            if not all(texts):
                if any(texts):
                    self._notices[f"pairs left out for having no {'target' if texts[0] else 'source'}"] += 1
                continue
            text = list(stream_ids(self._tokenizer, texts[0]))
            target = [*before, *stream_ids(self._tokenizer.target, texts[1]), *after]
            self._check_length("source", len(text) + len(special), path, row)
            self._check_length("target", len(target) - 1, targets or path, row)  # the last is never an input
            kept = text[:room] if self._tokenizer.truncation_side == "right" else text[-room:]
            source = [*special[:text_at], *kept, *special[text_at:]]
            target = target[: self._limit + 1]  # one that is cut gets no end token, as it does not end there
            marks = [0] * len(target) + [IN_SOURCE] * len(source)
            yield Document(target + source, marks, fingerprint=_fingerprint(row.text))

    def _check_length(self, side: str, length: int, path: Path, row: Row) -> None:
        if length <= self._limit:
            return
        if not self._truncate:
            more = "Raise `tokens`" if self._limit < self._model.architecture.context else "Split the pair"
            raise CutawayError(
                f"{path}, line {row.line:,}: the {side} has {length:,} tokens, but the limit is "
                f"{self._limit:,}. {more}, or pass `truncate=True` to cut each text that is too long."
            )
        self._notices[f"{side}s cut to {self._limit:,} tokens"] += 1

    def _conversations(self, path: Path) -> Iterator[Document]:
        template, end_tokens = ChatTemplate(self._tokenizer, self._name), self._model.end_tokens()
        for conversation in conversations(path, self._reading):
            try:
                yield from self._replies(template, end_tokens, conversation)
            except CutawayError as error:
                raise CutawayError(f"{path}, line {conversation.line:,}: {error}") from None

    def _replies(
        self, template: ChatTemplate, end_tokens: frozenset[int], conversation: Conversation
    ) -> Iterator[Document]:
        most = self._limit + 1  # the last token is only predicted, and never an input
        self.roles.update(message["role"] for message in conversation.messages)
        parts = list(marked_replies(template, conversation, end_tokens, most))
        if not parts:
            self._notices['conversations left out for having no reply with the role "assistant"'] += 1
            return
        longest = max(len(part.ids) for part in parts)
        if longest > most and not self._truncate:
            context = self._model.architecture.context
            more = "Raise `tokens`" if self._limit < context else "Shorten it"
            raise CutawayError(
                f"the conversation has at least {longest - 1:,} tokens, but the limit is {self._limit:,}. "
                f"{more}, or pass `truncate=True` to drop the end of each one that is too long."
            )
        messages = conversation.messages[: parts[-1].turns]
        if (form := hash(tuple((one["role"], *one) for one in messages))) not in self._checked_forms:
            self.unused_keys.update(unused_keys(template, messages, self._name))
            self._checked_forms.add(form)
        fingerprint = _fingerprint(*(message["content"] for message in conversation.messages))
        for ids, marks, _ in parts:
            if not any(marks[1:most]):
                self._notices[f"conversations left out, as no reply is within {self._limit:,} tokens"] += 1
                continue
            if len(ids) > most:
                self._notices[f"conversations cut to {self._limit:,} tokens"] += 1
            yield Document(ids[:most], marks[:most], fingerprint=fingerprint)


def _fingerprint(*texts: str) -> int:
    """Texts that differ only in case or spacing count as copies."""
    return stable_hash(*(" ".join(text.casefold().split()) for text in texts))
