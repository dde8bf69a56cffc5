"""Finds a model's likeliest tokens or labels, and shows how edits change them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutaway.analysis.results import ShownAsHeatMap
from cutaway.analysis.tokens import checked_positions, prediction_positions
from cutaway.backends.protocol import Span
from cutaway.errors import CutawayError, check_count
from cutaway.tasks.classify import problem_of, scores_of
from cutaway.tasks.generation.sampling import likeliest
from cutaway.tasks.runner import Runner


@dataclass(frozen=True)
class Prediction:
    position: int | None  # None for a label of the whole text
    token: str  # or the label
    id: int
    before: float  # its probability, or a regression's value
    after: float | None  # the same with the edits, if there are any


@dataclass(frozen=True, repr=False)
class Predictions(ShownAsHeatMap):
    rows: list[Prediction]
    tokens: list[str]  # the input
    labelled: bool  # whether the rows are a classifier's labels, and not tokens
    probabilities: bool  # false for a regression, whose values are raw
    change: str  # what the edits did, in words


def predictions(
    runner: Runner,
    span: Span,
    top_k: int | None,
    positions: Sequence[int] | None = None,
    change: str = "the edits",
) -> Predictions:
    """Returns the `top_k` predictions at each position, without the span's edits.

    If the span has edits, any other predictions that are in the `top_k` with those edits follow.
    """
    head, problem = runner.architecture.head, problem_of(runner.architecture)
    runner.require_head("predict", "next-token", "masked", "classify", "tokens")
    if head == "classify" and positions:
        raise CutawayError(f"{runner.name} labels a whole text, so it has no position to choose.")
    rows = checked_positions(span, positions or prediction_positions(runner, span))
    rows = rows[:1] if head == "classify" else rows
    top_k = (5 if len(rows) <= 4 else 1) if top_k is None else top_k
    check_count("top_k", top_k)
    span = replace(span, rows=rows)
    spans = [replace(span, edits={}), span] if span.edits else [span]
    runs = [np.atleast_2d(logits) for logits in runner.values(spans, "head")]
    labelled = head in ("classify", "tokens")
    found = []
    for line, position in enumerate(rows):
        before, *after = (scores_of(logits[line], problem).tolist() for logits in runs)
        for index in dict.fromkeys(int(one) for logits in runs for one in likeliest(logits[line], top_k)):
            where, edited = None if head == "classify" else position, after[0][index] if after else None
            name = runner.architecture.labels[index] if labelled else runner.token_name(index)
            found.append(Prediction(where, name, index, before[index], edited))
    tokens = list(map(runner.token_name, span.ids))
    return Predictions(found, tokens, labelled, problem != "regression", change)
