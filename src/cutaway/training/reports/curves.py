"""A run's losses as points to plot, and their plot in text."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cutaway.training.metrics import Point
from cutaway.views.text_layout import printable

_COLUMNS, _ROWS = 70, 16
_MARKS = "●○▲△■□◆◇"


@dataclass(frozen=True)
class Curve:
    name: str
    training: list[Point]  # means over stretches of steps
    held_out: list[Point]
    scale: str = ""  # what its loss measures; only curves that have the same can share an axis


def by_scale(curves: Sequence[Curve]) -> dict[str, list[Curve]]:
    """Sorts curves into the groups that can share an axis."""
    return {scale: [one for one in curves if one.scale == scale] for scale in (one.scale for one in curves)}


def loss_range(curves: Sequence[Curve]) -> tuple[float, float]:
    """The range of the loss axis. It leaves out the first steep fall, which would flatten the rest."""
    losses = [loss for curve in curves for _, loss in (*curve.training, *curve.held_out)]
    later = [
        loss
        for curve in curves
        for step, loss in (*curve.training, *curve.held_out)
        if curve.training and step >= 0.04 * curve.training[-1][0]
    ]
    low, high = min(losses, default=0.0), max(later, default=1.0)
    margin = 0.05 * (high - low) or 0.05
    return max(0.0, low - margin), high + margin


def as_text(curves: Sequence[Curve]) -> str:
    """Plots the training losses in characters, for a terminal, with one plot for each scale."""
    groups = by_scale(curves)
    titles = [f"training loss: {scale}" if len(groups) > 1 else "training loss" for scale in groups]
    return "\n\n".join(map(_text_plot, titles, groups.values()))


def _text_plot(title: str, curves: Sequence[Curve]) -> str:
    low, high = loss_range(curves)
    last = max((step for curve in curves for step, _ in (*curve.training, *curve.held_out)), default=0) or 1
    grid = [[" "] * _COLUMNS for _ in range(_ROWS)]
    marks = [_MARKS[index % len(_MARKS)] for index in range(len(curves))]
    for index, curve in enumerate(curves):
        if not curve.training:
            continue
        steps = np.linspace(0, last, _COLUMNS)
        losses = np.interp(steps, [step for step, _ in curve.training], [loss for _, loss in curve.training])
        for column in np.flatnonzero((losses <= high) & (steps <= curve.training[-1][0] + last / _COLUMNS)):
            row = grid[round((high - losses[column]) / (high - low) * (_ROWS - 1))]
            if row[column] == " " or column % len(curves) == index:  # curves that meet take turns
                row[column] = marks[index]
    lines = [title]
    for index, row in enumerate(grid):
        tick = f"{high - (high - low) * index / (_ROWS - 1):7.3g} ┤" if index % 3 == 0 else f"{'│':>9}"
        lines.append((tick + "".join(row)).rstrip())
    lines += [f"{'└':>9}{'─' * _COLUMNS}", f"{'0':>10}{f'step {last:,.0f}':>{_COLUMNS - 1}}"]
    return "\n".join(
        [*lines, *(f"{mark:>10} {printable(one.name)}" for mark, one in zip(marks, curves, strict=True))]
    )
