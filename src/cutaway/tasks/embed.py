"""One vector for each text."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cutaway.backends.protocol import Floats
from cutaway.checkpoints.sentence import POOLINGS, Embedder
from cutaway.checkpoints.tokenizers.tokenizer import check_text
from cutaway.errors import CutawayError, TooLongError, check_choice
from cutaway.tasks.chunks import TooLong, fit, run_chunks
from cutaway.tasks.runner import Runner, TokenIds

_AT_ONCE = 1024  # texts that are held as tokens

_POOL: dict[str, Callable[[Floats], Any]] = {
    "first": lambda states: states[0],
    "last": lambda states: states[-1],
    "max": lambda states: states.max(0),
    "mean": lambda states: states.mean(0),
    "mean-sqrt": lambda states: states.sum(0) / len(states) ** 0.5,
    "weighted-mean": lambda states: np.average(states, 0, np.arange(1, len(states) + 1)),
}


class Embeddings(np.ndarray[Any, np.dtype[np.float32]]):
    """A float32 array, texts × width, that also says what was read. A slice of it is a plain array."""

    token_counts: list[int]  # of each whole text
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
    embedder = runner.embedder
    if pooling is not None:
        check_choice("pooling", pooling, POOLINGS)
        embedder = replace(embedder, pooling=(pooling,))
    return embedder if normalize is None else replace(embedder, normalize=normalize)


def embed(
    runner: Runner, texts: Sequence[str], pairs: Sequence[str | None], embedder: Embedder, too_long: TooLong
) -> Embeddings:
    vectors = _blank(runner, embedder, len(texts))
    counts, truncated = [], []
    row = {("first",): 0, ("last",): -1}.get(embedder.pooling)  # type: ignore[arg-type]
    for start in range(0, len(texts), _AT_ONCE):
        batch = [_prepared(text, embedder) for text in texts[start : start + _AT_ONCE]]
        fitted = fit(runner, batch, pairs[start : start + _AT_ONCE], embedder.limit, too_long)
        states = run_chunks(runner, fitted, runner.architecture.hidden_path, row)
        for index, (one, chunks) in enumerate(zip(fitted, states, strict=True), start):
            pooled = [_pooled(chunk, embedder) for chunk in chunks]
            vectors[index] = pooled[0] if len(pooled) == 1 else np.average(pooled, 0, one.weights)
            counts.append(len(one.encoding))
            truncated.append(one.truncated)
    return described(_finished(vectors, embedder), counts, truncated)


def embed_ids(runner: Runner, sequences: Sequence[TokenIds], embedder: Embedder) -> Embeddings:
    """The ids are taken as they are, with nothing added or cut."""
    vectors, spans = _blank(runner, embedder, len(sequences)), [runner.span(ids) for ids in sequences]
    counts = [len(span.ids) for span in spans]
    if max(counts) > embedder.limit:
        facts = f"An input has {max(counts):,} tokens, but {runner.name} takes {embedder.limit:,}."
        raise TooLongError(facts, "Shorten it.")
    for index, states in enumerate(runner.values(spans, runner.architecture.hidden_path)):
        vectors[index] = _pooled(states, embedder)
    return described(_finished(vectors, embedder), counts, [False] * len(counts))


def _blank(runner: Runner, embedder: Embedder, count: int) -> Floats:
    shape = runner.architecture.graph.boxes[runner.architecture.hidden_path].shape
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
    """In place."""
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return vectors


def described(vectors: Floats, token_counts: list[int], truncated: list[bool]) -> Embeddings:
    result = vectors.view(Embeddings)
    result.token_counts, result.truncated = token_counts, truncated
    return result


def _prepared(text: str, embedder: Embedder) -> str:
    check_text(text)
    whole = embedder.prompt + text
    return whole.lower() if embedder.lowercase else whole
