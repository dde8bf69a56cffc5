"""A model's likeliest tokens or labels, and how edits change them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cutaway.analysis.tokens import checked_positions, predicting
from cutaway.backends.protocol import Span
from cutaway.errors import CutawayError, check_count
from cutaway.tasks.classify import problem_of, scores_of
from cutaway.tasks.generation.sampling import likeliest
from cutaway.tasks.runner import Runner
from cutaway.views.heatmaps.display import Shown
from cutaway.views.heatmaps.grid import Grid, Side, visible
from cutaway.views.heatmaps.tensors import numbered


@dataclass(frozen=True)
class Prediction:
    position: int | None  # None for a label of the whole text
    token: str  # or the label
    id: int
    before: float  # its probability, or a regression's value
    after: float | None  # the same with the edits, if there are any


@dataclass(frozen=True, repr=False)
class Predictions(Shown):
    title: str
    rows: list[Prediction]
    probabilities: bool
    tokens: list[str]  # the input, each after its position

    def _grid(self) -> Grid:
        edited, several = self.rows[0].after is not None, len({row.position for row in self.rows}) > 1
        labels = [f"{self.tokens[row.position or 0]} → " * several + visible(row.token) for row in self.rows]
        values = np.array([[row.before, row.after] for row in self.rows], np.float32)
        values = np.column_stack([values, values[:, 1] - values[:, 0]]) if edited else values[:, :1]
        style = ".1%" if self.probabilities else ".3f"
        texts = [
            [format(value, f"{'+' * (column == 2)}z{style}") for column, value in enumerate(row)]
            for row in values
        ]
        names = (
            ["before", "after", "change"] if edited else ["probability" if self.probabilities else "value"]
        )
        return Grid(self.title, values[None], Side("", labels), Side("", names), texts=texts, tabular=True)


def predictions(
    runner: Runner,
    span: Span,
    top_k: int | None,
    positions: Sequence[int] | None = None,
    change: str = "the edits",
) -> Predictions:
    """For each position the `top_k` without the span's edits, then any others among the `top_k` with them."""
    head, problem = runner.architecture.head, problem_of(runner.architecture)
    runner.require_head("predict", "next-token", "masked", "classify", "tokens")
    if head == "classify" and positions:
        raise CutawayError(f"{runner.name} labels a whole text, so it has no position to choose.")
    rows = checked_positions(span, positions or predicting(runner, span))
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
    tokens = numbered(list(map(runner.token_name, span.ids)))
    title = "Labels" if labelled else "Predictions"
    if head != "classify":
        last = visible(runner.token_name(span.ids[rows[0]]))
        title += f" at position {rows[0]}, {last}" if len(rows) == 1 else " by position"
    if span.edits:
        title += f", before and after {change}"
    return Predictions(title, found, problem != "regression", tokens)
