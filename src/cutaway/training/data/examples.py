"""What the model is shown and what it should answer, for each objective."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer
from cutaway.errors import CutawayError
from cutaway.training.data.corpus import Corpus
from cutaway.training.data.shuffling import shuffled, stable_hash
from cutaway.training.settings import Objective

Ints = NDArray[np.int64]

NO_TARGET = -100
MASKED_SHARE = 0.15


@dataclass(frozen=True)
class Example:
    """One entry for each token. A position of 0 begins a document, which sees none of the others."""

    ids: Ints
    targets: Ints  # a classifier's one target stands at the first token
    positions: Ints
    segments: Ints


def _document(ids: NDArray[Any], targets: NDArray[Any], segments: NDArray[Any] | None = None) -> Example:
    own = np.zeros(len(ids)) if segments is None else segments
    return Example(*(array.astype(np.int64) for array in (ids, targets, np.arange(len(ids)), own)))


def joined(examples: list[Example]) -> Example:
    return Example(*map(np.concatenate, zip(*(vars(example).values() for example in examples), strict=True)))


class Split:
    """The part of a corpus from `start` to `stop`: tokens for windows of text, and otherwise documents."""

    def __init__(self, corpus: Corpus, start: int, stop: int, tokens: int, tokenizer: Tokenizer) -> None:
        self.corpus, self.start, self.stop, self.tokens = corpus, start, stop, tokens

    def __len__(self) -> int:
        """The examples in an epoch."""
        return self.stop - self.start

    def drawn(self, number: int, seed: int) -> Example:
        """The example with this number in an endless run, which goes through all of them in each epoch."""
        epoch, index = divmod(number, len(self))
        key = stable_hash(seed, epoch)
        return self._example(shuffled(index, len(self), key), key)

    def fixed(self, index: int) -> Example:
        """For validation: the same in every run."""
        return self._example(index, None)

    def _example(self, index: int, key: int | None) -> Example:
        raise NotImplementedError

    def _places(self, index: int) -> slice:
        return slice(self.corpus.start(self.start + index), self.corpus.start(self.start + index + 1))


class Rows(Split):
    def _example(self, index: int, key: int | None) -> Example:
        ids = self.corpus.tokens[self._places(index)]
        targets = np.full(len(ids), NO_TARGET)
        targets[0] = self.corpus.labels[self.start + index]
        return _document(ids, targets, self.corpus.marks[self._places(index)])


class Conversations(Split):
    def _example(self, index: int, key: int | None) -> Example:
        ids, replies = (array[self._places(index)] for array in (self.corpus.tokens, self.corpus.marks))
        return _document(ids[:-1], np.where(replies[1:], ids[1:].astype(np.int64), NO_TARGET))


class Windows(Split):
    """Next-token prediction. Each epoch cuts the text at other places."""

    def __len__(self) -> int:
        return -(-(self.stop - self.start) // self.tokens)

    def _pieces(self, index: int, key: int | None) -> list[tuple[int, int]]:
        """Where the window's part of each document starts and stops. In training, the text is a ring."""
        first = self.start + (index * self.tokens + (key or 0) % self.tokens) % (self.stop - self.start)
        last = first + self.tokens
        stretches = [(first, min(last, self.stop))]
        if key is not None and last > self.stop:
            stretches.append((self.start, self.start + last - self.stop))
        return [
            piece
            for start, stop in stretches
            for piece in pairwise([start, *self.corpus.starts_within(start, stop).tolist(), stop])
        ]

    def _example(self, index: int, key: int | None) -> Example:
        return joined([self._piece(start, stop) for start, stop in self._pieces(index, key)])

    def _piece(self, start: int, stop: int) -> Example:
        ended = stop == self.stop or len(self.corpus.starts_within(stop - 1, stop + 1))
        following = NO_TARGET if ended else int(self.corpus.tokens[stop])
        ids = self.corpus.tokens[start:stop].astype(np.int64)
        return _document(ids, np.append(ids[1:], following))


class MaskedWindows(Windows):
    """Of the chosen tokens, 80% become the mask, 10% a random token, and 10% stay as they are."""

    def __init__(self, corpus: Corpus, start: int, stop: int, tokens: int, tokenizer: Tokenizer) -> None:
        if (mask := tokenizer.special_id("mask_token")) is None:
            raise CutawayError("The tokenizer has no mask token, which this objective needs. Choose another.")
        wrapped = tokenizer.encode(str(tokenizer.special("mask_token"))).ids
        self._before, self._after = wrapped[: wrapped.index(mask)], wrapped[wrapped.index(mask) + 1 :]
        if tokens < len(wrapped):
            raise CutawayError(f"{tokens} tokens leave no room for text. Raise --tokens or the context.")
        super().__init__(corpus, start, stop, tokens - len(wrapped) + 1, tokenizer)
        self._mask, self._special = mask, np.array([mask, *tokenizer.special_ids, *wrapped])
        self._ordinary = np.setdiff1d(np.arange(tokenizer.core.get_vocab_size()), self._special)

    def _piece(self, start: int, stop: int) -> Example:
        ids = np.array([*self._before, *self.corpus.tokens[start:stop].tolist(), *self._after])
        return _document(ids, np.full(len(ids), NO_TARGET))

    def _example(self, index: int, key: int | None) -> Example:
        example, random = super()._example(index, key), np.random.default_rng([key or 0, index])
        candidates = np.flatnonzero(~np.isin(example.ids, self._special))
        chosen = random.permutation(candidates)[: max(1, round(MASKED_SHARE * len(candidates)))]
        example.targets[chosen], lots = example.ids[chosen], random.random(len(chosen))
        example.ids[chosen[lots < 0.8]] = self._mask
        example.ids[chosen[lots >= 0.9]] = random.choice(self._ordinary, np.count_nonzero(lots >= 0.9))
        return example


SPLITS: dict[Objective, type[Split]] = {
    "causal": Windows,
    "masked": MaskedWindows,
    "classify": Rows,
    "chat": Conversations,
}
