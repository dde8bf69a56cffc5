"""Packs examples into the rows of a batch, so that almost no work goes on padding."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cutaway.training.data.examples import NO_TARGET, Example, joined


class Batch(NamedTuple):
    ids: Tensor  # rows × tokens, as are the next three
    positions: Tensor
    segments: Tensor
    documents: Tensor | None  # None if each row is one document
    real: Tensor  # the places of the tokens that are not padding, counted through all rows
    scored: Tensor  # the places that have a target
    targets: Tensor
    ends: Tensor  # the place of the last token of each scored place's document


def grouped(examples: Iterable[Example], most: int, budget: float) -> Iterator[list[Example]]:
    """Runs of at `most` examples, with no more than `budget` tokens unless one alone has."""
    group: list[Example] = []
    tokens = 0
    for example in examples:
        if group and (len(group) == most or tokens + len(example.ids) > budget):
            yield group
            group, tokens = [], 0
        group.append(example)
        tokens += len(example.ids)
    if group:
        yield group


def packed(examples: list[Example], device: torch.device) -> Batch:
    """With no examples, one token of padding: every rank must take part in every pass."""
    length = max((len(example.ids) for example in examples), default=1)
    rows = _rows(examples, length) or [[]]
    filled = np.array([sum(len(example.ids) for example in row) for row in rows])
    whole = joined(
        [one for row, used in zip(rows, filled, strict=True) for one in (*row, _padding(length - used))]
    )
    documents = np.cumsum(whole.positions == 0)
    scored = np.flatnonzero(whole.targets != NO_TARGET)

    def tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(device)

    return Batch(
        ids=tensor(whole.ids.reshape(-1, length)),
        positions=tensor(whole.positions.reshape(-1, length)),
        segments=tensor(whole.segments.reshape(-1, length)),
        documents=tensor(documents.reshape(-1, length)) if documents[-1] > len(rows) else None,
        real=tensor(np.flatnonzero(np.arange(length) < filled[:, None])),
        scored=tensor(scored),
        targets=tensor(whole.targets[scored]),
        ends=tensor(documents.searchsorted(documents[scored], "right") - 1),
    )


def _rows(examples: list[Example], length: int) -> list[list[Example]]:
    """Longest first, each into the first row that has room."""
    rows: list[list[Example]] = []
    room = np.full(len(examples), length)
    for example in sorted(examples, key=lambda example: -len(example.ids)):
        row = int((room >= len(example.ids)).argmax())
        if row == len(rows):
            rows.append([])
        rows[row].append(example)
        room[row] -= len(example.ids)
    return rows


def _padding(count: int) -> Example:
    """Each of its tokens is a document of its own, so that it has one key to attend to."""
    zeros = np.zeros(count, np.int64)
    return Example(zeros, zeros + NO_TARGET, zeros, zeros)
