"""Documents as tokens in files, which are written as a stream and read through memory maps."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cutaway.errors import CutawayError

_PART = 1 << 16  # tokens that are held at a time


@dataclass(frozen=True)
class Document:
    ids: Iterable[int]
    marks: Sequence[int] = ()  # for each token: its segment in a row, or 1 if it is part of a reply
    label: int | None = None


def _types(vocab: int) -> dict[str, str]:
    return {"tokens": "<u2" if vocab <= 1 << 16 else "<u4", "marks": "u1", "ends": "<i8", "labels": "<i4"}


def append_documents(
    folder: Path, documents: Iterable[Document], vocab: int, watched: int | None = None
) -> float:
    """Returns the share of their tokens that are `watched`."""
    types = _types(vocab)
    with ExitStack() as stack:
        files = {name: stack.enter_context((folder / f"{name}.bin").open("ab")) for name in types}

        def write(name: str, numbers: Sequence[int]) -> None:
            files[name].write(np.array(numbers, types[name]).tobytes())

        count = before = files["tokens"].tell() // np.dtype(types["tokens"]).itemsize
        seen = 0
        for document in documents:
            ids, start = iter(document.ids), count
            while part := list(islice(ids, _PART)):
                if max(part) >= vocab:
                    raise CutawayError(
                        f"The text has the token {max(part):,}, but the model's vocab is {vocab:,}. Raise it."
                    )
                write("tokens", part)
                count, seen = count + len(part), seen + (0 if watched is None else part.count(watched))
            if count > start:
                write("ends", [count])
                write("marks", document.marks)
                write("labels", [] if document.label is None else [document.label])
    return seen / max(1, count - before)


class Corpus:
    """`ends` has, for each document, the place after its last token."""

    def __init__(self, folder: Path, vocab: int) -> None:
        self.tokens, self.marks, self.ends, self.labels = (
            _mapped(folder / f"{name}.bin", kind) for name, kind in _types(vocab).items()
        )

    def start(self, document: int) -> int:
        return int(self.ends[document - 1]) if document else 0

    def starts_within(self, start: int, stop: int) -> NDArray[np.int64]:
        """Where documents begin, after the token at `start` and before the one at `stop`."""
        return self.ends[self.ends.searchsorted(start, "right") : self.ends.searchsorted(stop)]


def _mapped(path: Path, kind: str) -> NDArray[Any]:
    return np.asarray(np.memmap(path, kind, "r")) if path.stat().st_size else np.empty(0, kind)
