"""Reduces logits to what a page holds: the highest few, and the sums that give their exact probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cutaway.architecture.architecture import Architecture
from cutaway.backends.protocol import Floats
from cutaway.tasks.classify import problem_of

_TEMPERATURES = [tenths / 10 for tenths in range(1, 21)]  # the slider's stops

_BARS, _RANKED = 10, 24
_KINDS = {"single-label": "softmax", "multi-label": "sigmoid", "regression": "scores"}


def rounded(values: Any, decimals: int = 4) -> Any:
    """Rounds an array to nested lists for JSON, with None for each number that is not finite."""
    array = np.asarray(values, np.float64)
    return np.where(np.isfinite(array), array.round(decimals), None).tolist()  # type: ignore[call-overload]


def ranked(values: Floats) -> list[dict[str, Any]]:
    """Returns each row's highest values with their ids, and the row's minimum, mean and deviation."""
    return [
        {"ids": ids.tolist(), "values": rounded(row[ids])}
        | dict(zip(("min", "mean", "std"), rounded([row.min(), row.mean(), row.std()]), strict=True))
        for row in values
        for ids in [_highest(row, _RANKED)]
    ]


def predictions(
    model: Architecture, logits: Floats, unedited: Floats | None, following: Sequence[int]
) -> dict[str, Any]:
    """Returns the predictions for each token, or for the whole text in the case of a classifier.

    `following` holds the token that actually came next at each position, which is always included. A model
    that answers questions has two rows, for the answer's start and its end, whose ids are positions.
    """
    if model.head == "answer":
        logits, unedited = logits.T, None if unedited is None else unedited.T
    rows = []
    for index, row in enumerate(np.atleast_2d(logits)):
        ids = _highest(row, _BARS).tolist()
        ids += [token for token in following[index : index + 1] if token not in ids]
        entry = {"ids": ids, "ranks": [int((row > row[token]).sum()) + 1 for token in ids]} | _odds(row, ids)
        if unedited is not None:
            before = np.atleast_2d(unedited)[index]
            entry["unedited"] = {"best": int(before.argmax())} | _odds(before, ids)
        rows.append(entry)
    return {
        "kind": _KINDS[problem_of(model)],
        "labels": model.labels if model.head in ("classify", "tokens") else None,
        "count": logits.shape[-1],
        "temperatures": _TEMPERATURES,
        "rows": rows,
    }


def _highest(row: Floats, count: int) -> Any:
    ids = np.argpartition(-row, count)[:count] if count < len(row) else np.arange(len(row))
    return ids[np.lexsort((ids, -row[ids]))]


def _odds(row: Floats, ids: list[int]) -> dict[str, Any]:
    """Returns what the viewer needs to compute probabilities at each of the slider's temperatures.

    At temperature T, a token's probability is exp((logit − highest) / T) / sum.
    """
    highest = row.max()
    below = row - highest
    # Far below e⁻⁶⁰ lie the subnormal numbers, which are slow and add nothing.
    sums = [np.exp(np.maximum(below / np.float32(heat), -60)).sum() for heat in _TEMPERATURES]
    return {"logits": rounded(row[ids], 5), "highest": rounded(highest, 5), "sums": rounded(sums, 5)}
