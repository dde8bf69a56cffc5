"""Embeddings: one vector for each text, pooled from the last hidden states of its tokens.

Those of an encoder-decoder are its encoder's. The decoder is not run.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cutaway.backends.protocol import Floats
from cutaway.checkpoints.sentence import POOLINGS, Embedder
from cutaway.errors import CutawayError, TooLongError, check_choice
from cutaway.tasks.chunks import ChunkValues, Fitter
from cutaway.tasks.options import TooLong
from cutaway.tasks.runner import Runner, TokenIds

_POOL: dict[str, Callable[[Floats], Any]] = {
    "first": lambda states: states[0],
    "last": lambda states: states[-1],
    "max": lambda states: states.max(0),
    "mean": lambda states: states.mean(0),
    "mean-sqrt": lambda states: states.sum(0) / len(states) ** 0.5,
    "weighted-mean": lambda states: np.average(states, 0, np.arange(1, len(states) + 1)),
}


class Embeddings(np.ndarray[Any, np.dtype[np.float32]]):
    """A float32 array of texts × width that also says how much of each text was read.

    A slice of it, or the result of arithmetic on it, is a plain NumPy array.

    Attributes:
        token_counts: How many tokens each whole text has, with its special tokens, even if it was cut.
        truncated: Whether part of each text went unread, which only `too_long="truncate"` allows.
    """

    token_counts: list[int]
    truncated: list[bool]

    def __array_finalize__(self, origin: Any) -> None:
        vars(self).update(getattr(origin, "__dict__", {}))

    def __reduce__(self) -> Any:
        return described, (np.asarray(self), self.token_counts, self.truncated)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]


def embedder_for(runner: Runner, pooling: str | None, normalize: bool | None) -> Embedder:
    """The model's own settings for embedding, with any that the caller gave in their place."""
    embedder = runner.embedder
    if pooling is not None:
        check_choice("`pooling`", pooling, POOLINGS)
        embedder = replace(embedder, pooling=(pooling,))
    return embedder if normalize is None else replace(embedder, normalize=normalize)


def embed(
    runner: Runner, texts: Sequence[str], pairs: Sequence[str | None], embedder: Embedder, too_long: TooLong
) -> Embeddings:
    vectors = _empty_vectors(runner, embedder, len(texts))
    counts, truncated = [], []
    row = {("first",): 0, ("last",): -1}.get(embedder.pooling)  # type: ignore[arg-type]
    fitter = Fitter(runner.checkpoint, embedder.limit, too_long, row)
    prompt_length = len(embedder.prepared(""))
    inputs = (
        fitter.fit(
            embedder.prepared(text),
            pair and embedder.prepared(pair, is_pair=True),
            prompt_length=prompt_length,
        )
        for text, pair in zip(texts, pairs, strict=True)
    )
    for index, (fitted, chunks) in enumerate(fitter.run(runner, inputs, _states_path(runner))):
        vectors[index] = _combined(chunks, embedder)
        counts.append(fitted.token_count)
        truncated.append(fitted.truncated)
    return described(_finished(vectors, embedder), counts, truncated)


def _combined(chunks: ChunkValues, embedder: Embedder) -> NDArray[Any]:
    """The mean of the chunks' vectors, weighted by length. Max pooling takes the maximum here too."""
    total, highest, tokens = np.zeros(1), np.full(1, -np.inf), 0
    for chunk, states in chunks:
        vector, length = _pooled(states, embedder).astype(np.float64), len(chunk.span.ids)
        total, highest, tokens = total + length * vector, np.maximum(highest, vector), tokens + length
    by_maximum = np.repeat([mode == "max" for mode in embedder.pooling], len(total) // len(embedder.pooling))
    return np.where(by_maximum, highest, total / tokens)


def embed_ids(runner: Runner, sequences: Sequence[TokenIds], embedder: Embedder) -> Embeddings:
    """Embeds token ids as they are: nothing is added to them, and nothing is cut."""
    vectors, spans = _empty_vectors(runner, embedder, len(sequences)), [runner.span(ids) for ids in sequences]
    counts = [len(span.source or span.ids) for span in spans]
    if max(counts, default=0) > embedder.limit:
        facts = f"An input has {max(counts):,} tokens, but {runner.name} takes {embedder.limit:,}."
        raise TooLongError(facts, "Shorten it.")
    for index, states in enumerate(runner.values(spans, _states_path(runner))):
        vectors[index] = _pooled(states, embedder)
    return described(_finished(vectors, embedder), counts, [False] * len(counts))


def _states_path(runner: Runner) -> str:
    return runner.architecture.graph.encoded or runner.architecture.hidden_path


def _empty_vectors(runner: Runner, embedder: Embedder, count: int) -> Floats:
    shape = runner.architecture.graph.boxes[_states_path(runner)].shape
    if len(shape) != 2:
        raise CutawayError(f"{runner.name} has no hidden state for each token, so it cannot embed.")
    return np.empty((count, (shape[-1].size or 0) * len(embedder.pooling)), np.float32)


def _pooled(states: Floats, embedder: Embedder) -> Floats:
    return np.concatenate([_POOL[mode](states) for mode in embedder.pooling])


def _finished(vectors: Floats, embedder: Embedder) -> Floats:
    return np.ascontiguousarray(
        (of_unit_length(vectors) if embedder.normalize else vectors)[:, : embedder.size]
    )


def of_unit_length(vectors: Floats) -> Floats:
    """Scales each vector to length 1, in place."""
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return vectors


def described(vectors: Floats, token_counts: list[int], truncated: list[bool]) -> Embeddings:
    """The vectors as Embeddings. Users' pickles of those name this function, so it must keep its name."""
    result = vectors.view(Embeddings)
    result.token_counts, result.truncated = token_counts, truncated
    return result
