"""Packs examples into the rows of a batch, so that almost no work goes on padding."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cutaway.tasks.classify import Pooling
from cutaway.training.data.examples import NO_TARGET, Example, joined


class Batch(NamedTuple):
    """A "place" is an index into the tokens of all rows, laid end to end."""

    ids: Tensor  # rows × tokens, as are the next three
    positions: Tensor
    segments: Tensor
    documents: Tensor | None  # each token's document, or None if each row is one document
    real: Tensor  # the places of the tokens that are not padding
    scored: Tensor  # the places that have a target
    targets: Tensor  # one for each scored place or, with `pooling`, for each example
    ends: Tensor  # for each scored place, the place of its document's last token
    pooling: Pooling | None  # set if a classifier's example has several chunks
    owners: Tensor  # for each scored place, the index of its example


def grouped(examples: Iterable[Example], most: int, budget: float) -> Iterator[list[Example]]:
    """Groups of at `most` examples and `budget` tokens. A larger example is a group by itself."""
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
    """With no examples, the batch is one token of padding, since every rank must take part in every pass."""
    pooling = next((example.pooling for example in examples if example.pooling), None)
    pieces = [
        (owner, piece)
        for owner, example in enumerate(examples)
        for piece in (example.documents() if example.pooling else [example])
    ]
    length = max((len(piece.ids) for _, piece in pieces), default=1)
    rows = _rows(pieces, length) or [[]]
    filled = np.array([sum(len(piece.ids) for _, piece in row) for row in rows])
    placed = [
        one for row, used in zip(rows, filled, strict=True) for one in (*row, (-1, _padding(length - used)))
    ]
    whole = joined([piece for _, piece in placed])
    owners = np.repeat([owner for owner, _ in placed], [len(piece.ids) for _, piece in placed])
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
        targets=tensor(np.array([one.targets[0] for one in examples]) if pooling else whole.targets[scored]),
        ends=tensor(documents.searchsorted(documents[scored], "right") - 1),
        pooling=pooling,
        owners=tensor(owners[scored]),
    )


def _rows(pieces: list[tuple[int, Example]], length: int) -> list[list[tuple[int, Example]]]:
    """First-fit packing: the longest piece first, each into the first row that has room for it."""
    rows: list[list[tuple[int, Example]]] = []
    room = np.full(len(pieces), length)
    for owner, piece in sorted(pieces, key=lambda one: -len(one[1].ids)):
        row = int((room >= len(piece.ids)).argmax())
        if row == len(rows):
            rows.append([])
        rows[row].append((owner, piece))
        room[row] -= len(piece.ids)
    return rows


def _padding(count: int) -> Example:
    """Each of its tokens is a document of its own, so that it has one key to attend to."""
    zeros = np.zeros(count, np.int64)
    return Example(zeros, zeros + NO_TARGET, zeros, zeros)
