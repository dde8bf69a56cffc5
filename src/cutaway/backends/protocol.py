"""What the tasks ask of a backend: run these sequences, and return these paths at these rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ids = NDArray[np.int64]
Values = dict[str, Floats]  # by path, each in its box's shape, with no batch axis
# From a box's value for all of a span's tokens, and their positions, to the value that takes its place.
Edit = Callable[[Floats, Ids], Floats]

STEP_TOKENS = 512  # how many tokens the tasks pack into one step


class Cache(ABC):
    """What one sequence keeps between steps: the values that `Architecture.cache` declares."""

    length = 0  # how many tokens it holds; a step raises it

    def truncate(self, length: int) -> None:
        """Forget every token after the first `length`."""
        self.length = min(self.length, length)

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def copy(self, length: int, capacity: int) -> "Cache":
        """A new cache with this one's first `length` tokens, and room for `capacity` in all."""


@dataclass(frozen=True)
class Span:
    """Tokens of one sequence. With a cache, they follow the tokens in it and are added to it."""

    ids: Sequence[int]
    segments: Sequence[int] | None = None
    cache: Cache | None = None
    rows: Sequence[int] | None = None  # the tokens whose values are wanted, ascending; None is all
    edits: Mapping[str, Edit] = field(default_factory=dict)  # by the path of a box, never of a group

    @property
    def start(self) -> int:
        return self.cache.length if self.cache else 0


class Backend(Protocol):
    precision: str

    def new_cache(self, capacity: int) -> Cache:
        """An empty cache with room for that many tokens. It grows if it is given more."""
        ...

    def weights(self) -> Mapping[str, NDArray[Any]]:
        """The parameters as they are now, unrounded."""
        ...

    def profile(self, span: Span, paths: Sequence[str]) -> dict[tuple[str, ...], float]:
        """The seconds that a step spends in each box, or in each run of boxes that are fused."""
        ...

    def run(self, spans: Sequence[Span], paths: Sequence[str]) -> list[Values]:
        """One packed step. No sequence's values depend on the others in it."""
        ...

    def resume(self, source: str, rows: Floats, path: str) -> Floats:
        """The value at `path` if `source` held these rows. Only row-by-row boxes may lie between."""
        ...
