"""Extractive question answering: the span of a context that best answers a question."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import islice
from operator import itemgetter

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cutaway.checkpoints.tokenizers.long_text import Token
from cutaway.checkpoints.tokenizers.tokenizer import check_text
from cutaway.errors import CutawayError, check_count
from cutaway.tasks.chunks import ChunkValues, Fitter, KeptWhole
from cutaway.tasks.runner import Runner

_Logits = NDArray[np.float64]  # tokens × 2: each token's logit for starting the answer, and for ending it
_Place = tuple[int, int]  # a start and an end, in characters
_NO_ANSWER = (0, 0)


@dataclass(frozen=True)
class Answer:
    """A span of a context that may answer a question.

    Attributes:
        text: The answer as it is written, which is `context[start:end]`. It is empty for "no answer".
        start: The index of its first character.
        end: The index just after its last character.
        score: The probability of its start times that of its end, each among all of the context's tokens.
    """

    text: str
    start: int
    end: int
    score: float


@dataclass(frozen=True)
class Answered(Answer):
    """The best answer to a question. It has the `text`, `start`, `end` and `score` of any Answer.

    Attributes:
        alternatives: The next best answers, in order, if `top_k` is more than 1.
    """

    alternatives: list[Answer]


def answer(
    runner: Runner,
    questions: Sequence[str],
    contexts: Sequence[str | None],
    top_k: int,
    max_tokens: int,
    allow_no_answer: bool,
) -> list[Answered]:
    runner.require_head("answer questions", "answer")
    check_count("`top_k`", top_k)
    check_count("`max_tokens`", max_tokens)
    for name, texts in (("question", questions), ("context", contexts)):
        _check_not_empty(name, texts)
    fitter = Fitter(
        runner.checkpoint,
        runner.architecture.context,
        "chunk",
        whole=KeptWhole(0, "question", "context", "Shorten the question."),
        least_overlap=max_tokens - 1,  # so that each answer lies whole in some window
    )
    fitted = (fitter.fit(*pair, overlap=True) for pair in zip(questions, contexts, strict=True))
    return [
        _best(context or "", windows, top_k, max_tokens, allow_no_answer)
        for context, (_, windows) in zip(contexts, fitter.run(runner, fitted, "head"), strict=True)
    ]


def _check_not_empty(name: str, texts: Sequence[str | None]) -> None:
    for number, text in enumerate(texts, 1):
        if text is not None:
            check_text(text)
        if not text or text.isspace():
            which = f"The {name}" if len(texts) == 1 else f"{name.title()} {number:,} of {len(texts):,}"
            raise CutawayError(f"{which} is empty: it has 0 characters that are not spaces. Give some text.")


def _best(context: str, windows: ChunkValues, top_k: int, max_tokens: int, allow_no_answer: bool) -> Answered:
    """Spans are ranked by the sum of their start and end logits, whichever window they are in.

    A softmax in each window would not do, since it makes a window with no answer as sure as any other.
    """
    best: dict[_Place, float] = {}
    normalizer, nulls = _Normalizer(), list[_Logits]()
    for chunk, values in windows:
        first, tokens = chunk.window
        logits = values[chunk.first_row : chunk.first_row + len(tokens)].astype(np.float64)
        normalizer.add(first, logits)
        # A model says "no answer" by pointing at its first token. The window that says so least decides.
        nulls = [min([*nulls, values[0].astype(np.float64)], key=np.sum)]
        for place, logit in islice(_spans(context, tokens, logits, max_tokens), top_k):
            best[place] = max(logit, best.get(place, logit))
        best = dict(nlargest(top_k, best.items(), key=itemgetter(1)))
    if not best:
        raise CutawayError(f"The {len(context):,} characters of the context give 0 tokens. Give some text.")
    if allow_no_answer:
        best[_NO_ANSWER] = nulls[0].sum()
    log_total = np.logaddexp(normalizer.log_sums(), nulls[0]).sum()
    top, *others = (
        Answer(context[start:end], start, end, float(np.exp(logit - log_total)))
        for (start, end), logit in nlargest(top_k, best.items(), key=itemgetter(1))
    )
    return Answered(**vars(top), alternatives=others)


def _spans(
    context: str, tokens: list[Token], logits: _Logits, max_tokens: int
) -> Iterator[tuple[_Place, float]]:
    """The distinct places in one window, without the spaces around them, and their logits. Best first."""
    if not (longest := min(max_tokens, len(tokens))):
        return
    ends = sliding_window_view(np.pad(logits[:, 1], (0, longest - 1), constant_values=-np.inf), longest)
    sums = logits[:, :1] + ends  # by the first token, and by how many follow it
    seen = set()
    for index in np.argsort(-sums, axis=None, kind="stable"):
        first, more = divmod(int(index), longest)
        if first + more < len(tokens):
            written = context[tokens[first].start : tokens[first + more].end]
            start = tokens[first + more].end - len(written.lstrip())
            place = start, start + len(written.strip())
            if written.strip() and place not in seen:
                seen.add(place)
                yield place, float(sums[first, more])


class _Normalizer:
    """The denominators of two softmaxes over a whole context: that of the starts, and that of the ends.

    A token that is in several windows counts once, with its highest logit.
    """

    def __init__(self) -> None:
        self._done = np.full(2, -np.inf)  # the log of the sum over the tokens before the latest window
        self._first, self._latest = 0, np.empty((0, 2))

    def add(self, first: int, logits: _Logits) -> None:
        """Takes the logits of the next window, which begins at the token `first`."""
        passed, shared = np.split(self._latest, [first - self._first])
        self._done = np.logaddexp.reduce(np.vstack([self._done, passed]))
        self._first = first
        self._latest = np.vstack([np.maximum(shared, logits[: len(shared)]), logits[len(shared) :]])

    def log_sums(self) -> _Logits:
        sums: _Logits = np.logaddexp.reduce(np.vstack([self._done, self._latest]))
        return sums
