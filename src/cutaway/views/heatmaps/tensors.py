"""A box's value as a grid, laid out by the names of its axes."""

import numpy as np

from cutaway.architecture.shapes import KEYS, TOKENS, Axis, Shape
from cutaway.backends.protocol import Floats
from cutaway.views.heatmaps.grid import Grid, Side, visible


def numbered(tokens: list[str], positions: list[int] | None = None) -> list[str]:
    positions = positions or list(range(len(tokens)))
    digits = len(str(max(positions)))
    return [f"{at:>{digits}} {visible(token)}" for at, token in zip(positions, tokens, strict=True)]


def tensor_grid(
    title: str, value: Floats, shape: Shape, tokens: list[str], shares: bool, causal: bool
) -> Grid:
    """Lays out a value with a row for each token, and a panel for each head or each chosen expert."""

    def side(axis: Axis) -> Side:
        if axis == TOKENS:
            return Side("queries" if KEYS in shape else axis.name, numbered(tokens))
        return Side(axis.name, list(map(visible, tokens)) if axis == KEYS else ())

    sizes = " × ".join(f"{axis.name} {size:,}" for axis, size in zip(shape, value.shape, strict=True))
    finite = value[np.isfinite(value)].astype(np.float64)
    notes = []
    if finite.size:
        notes.append(
            f"From {finite.min():.4g} to {finite.max():.4g}; mean {finite.mean():.4g}, "
            f"standard deviation {finite.std():.4g}."
        )
    if missing := int(np.isnan(value).sum()):
        notes.append(f"{missing:,} values are NaN, and are left blank.")
    panels = [""]
    if len(shape) == 3:
        value, name = (value.swapaxes(0, 1), "choice") if shape[0] == TOKENS else (value, "head")
        panels = [f"{name} {index}" for index in range(len(value))]
    rows = side(TOKENS) if TOKENS in shape else Side("", [""])
    values = value.reshape(len(panels), -1, value.shape[-1])
    shares = shares and bool(((finite >= 0) & (finite <= 1)).all())  # an edit may have changed that
    if shares and causal and KEYS in shape:  # a later key's weight is blank, unless an edit gave it one
        values = np.where((values == 0) & ~np.tri(*values.shape[1:], dtype=bool), np.float32("nan"), values)
    return Grid(f"{title}: {sizes}", values, rows, side(shape[-1]), panels, shares, notes=notes)
