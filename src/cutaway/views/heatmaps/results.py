"""How each kind of result is laid out as a heat map."""

from functools import singledispatch

import numpy as np

from cutaway.analysis.contributions import Contributions
from cutaway.analysis.lens import Lens
from cutaway.analysis.patching import Patching
from cutaway.analysis.predictions import Predictions
from cutaway.analysis.results import ShownAsHeatMap
from cutaway.analysis.routing import Routing
from cutaway.analysis.trace import HeatMap
from cutaway.views.heatmaps.grid import Grid, Side, visible
from cutaway.views.heatmaps.tensors import numbered, tensor_grid


@singledispatch
def grid_of(result: ShownAsHeatMap) -> Grid:
    raise NotImplementedError(f"Register a layout for {type(result).__name__} in views/heatmaps/results.py.")


@grid_of.register
def _value(result: HeatMap) -> Grid:
    return tensor_grid(
        result.path, result.value, result._shape, result.tokens, result._shares, result._causal
    )


@grid_of.register
def _lens(result: Lens) -> Grid:
    def cell(token: int, probability: float) -> str:
        return f"{visible(result.names[token])} {probability:4.0%}"

    rows = Side("layer", result.paths)
    if len(result.positions) > 1:
        title = "Logit lens: each layer's likeliest token, and its probability"
        ids, shares = result.token_ids[..., 0], result.probabilities[..., 0]
        columns = Side("position", numbered(result.tokens, result.positions))
        texts = [list(map(cell, *row)) for row in zip(ids.tolist(), shares, strict=True)]
        return Grid(title, shares[None], rows, columns, shares=True, texts=texts, tabular=True)
    title = f"Logit lens at position {result.positions[0]}, {visible(result.tokens[0])}"
    ids, shares = result.token_ids[:, 0], result.probabilities[:, 0]
    texts = [
        [*map(cell, *top), f"{share:.1%}, rank {rank:,}"]
        for *top, share, rank in zip(
            ids.tolist(), shares, result.target_probabilities[:, 0], result.target_ranks[:, 0], strict=True
        )
    ]
    ranks = [str(rank + 1) for rank in range(ids.shape[1])]
    columns = Side("likeliest", [*ranks, visible(result.names[int(result.target_ids[0])])])
    values = np.concatenate([shares, result.target_probabilities], axis=1)
    return Grid(title, values[None], rows, columns, shares=True, texts=texts, tabular=True)


@grid_of.register
def _contributions(result: Contributions) -> Grid:
    count = max(map(len, result.heads.values()), default=0)
    values = np.full((len(result.parts), 1 + count), np.nan, np.float32)
    for row, (path, part) in zip(values, result.parts.items(), strict=True):
        own = [part, *result.heads.get(path, [])]
        row[: len(own)] = own
    less = f" minus that of {visible(result.against)}" if result.against is not None else ""
    less += " minus the mean logit" * result.centered
    title = (
        f"Direct contributions at position {result.position} to the logit of {visible(result.token)}{less}: "
        f"{result.total:.2f} in all"
    )
    columns = Side("head" * bool(count), ["all", *map(str, range(count))])
    # The bias is far larger than the other parts, so it is left out of the colour scale.
    scale = float(np.nanmax(np.abs(values[[path != "bias" for path in result.parts]])))
    return Grid(title, values[None], Side("part", list(result.parts)), columns, tabular=True, scale=scale)


@grid_of.register
def _patching(result: Patching) -> Grid:
    score = f"log-probability of {visible(result.token)}"
    if result.against is not None:
        score = f"logit of {visible(result.token)} minus that of {visible(result.against)}"
    columns = {
        "layers": Side("", ["recovered"]),
        "positions": Side("position", numbered(result.tokens)),
        "heads": Side("head"),
    }
    values = result.recovered.reshape(len(result.paths), -1)
    return Grid(
        f"Patching {result.over}: the share of the source's score that each patch recovers",
        values[None],
        Side("path", result.paths),
        columns[result.over],
        tabular=values.shape[1] <= 40,
        notes=[
            f"The score is the {score}, at position {result.position}: {result.baseline:.2f} unpatched, "
            f"and {result.source:.2f} for the source."
        ],
    )


@grid_of.register
def _routing(result: Routing) -> Grid:
    return Grid(
        "Each token's experts, the heaviest first",
        np.stack([weights[:, 0] for weights in result.weights.values()])[None],
        Side("mixture", list(result.experts)),
        Side("position", numbered(result.tokens)),
        shares=True,
        texts=[
            [
                " ".join(f"{expert}:{weight:.0%}" for expert, weight in zip(*token, strict=True))
                for token in zip(chosen, result.weights[path], strict=True)
            ]
            for path, chosen in result.experts.items()
        ],
        tabular=True,
        notes=["A cell reads expert:weight."],
    )


@grid_of.register
def _predictions(result: Predictions) -> Grid:
    edited, several = result.rows[0].after is not None, len({row.position for row in result.rows}) > 1
    tokens, first = numbered(result.tokens), result.rows[0].position
    title = "Labels" if result._labelled else "Predictions"
    if first is not None:
        title += " by position" if several else f" at position {first}, {visible(result.tokens[first])}"
    if edited:
        title += f", before and after {result._change}"
    labels = [f"{tokens[row.position or 0]} → " * several + visible(row.token) for row in result.rows]
    values = np.array([[row.before, row.after] for row in result.rows], np.float32)
    values = np.column_stack([values, values[:, 1] - values[:, 0]]) if edited else values[:, :1]
    style = ".1%" if result._probabilities else ".3f"
    texts = [
        [format(value, f"{'+' * (column == 2)}z{style}") for column, value in enumerate(row)]
        for row in values
    ]
    names = ["before", "after", "change"] if edited else ["probability" if result._probabilities else "value"]
    return Grid(title, values[None], Side("", labels), Side("", names), texts=texts, tabular=True)
