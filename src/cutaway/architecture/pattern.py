"""Patterns of blocks, such as "5local+global": reading and writing them, and finding them in a stack."""

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import cycle, groupby, islice
from typing import Generic, NamedTuple, TypeVar

from cutaway.errors import CutawayError, quoted
from cutaway.io.limits import MAX_LAYERS

# A "nope" block is global and has no RoPE, and a "linear" one has Gated DeltaNet in place of attention.
KINDS = ("global", "local", "nope", "local-nope", "linear")

_TERM = re.compile(r" *([1-9][0-9]{0,3})? *([a-z-]+) *")
_LONGEST_CYCLE = 8  # runs of blocks

Kind = TypeVar("Kind", bound=Hashable)


def block_kinds(pattern: str, layers: int) -> list[str]:
    """Returns the kind of each of `layers` blocks, repeating the pattern as often as it takes."""
    kinds: list[str] = []
    for term in pattern.split("+"):
        match = _TERM.fullmatch(term)
        if not match or match[2] not in KINDS:
            raise CutawayError(
                f"The pattern {quoted(pattern)} has {quoted(term)}, which is no kind of block. "
                f"Write it as 5local+global, from {', '.join(KINDS)}."
            )
        if len(kinds) < MAX_LAYERS:
            kinds += [match[2]] * int(match[1] or 1)
    return list(islice(cycle(kinds), layers))


def spell_pattern(kinds: Sequence[str]) -> str:
    """Returns the shortest pattern that gives these blocks."""
    period = next(size for size in range(1, len(kinds) + 1) if kinds[size:] == kinds[:-size])
    return "+".join(f"{run.count if run.count > 1 else ''}{run.kind}" for run in _runs(kinds[:period]))


class Run(NamedTuple, Generic[Kind]):
    """Some blocks in a row that are all alike."""

    kind: Kind
    count: int  # type: ignore[assignment]
    start: int


def _runs(kinds: Sequence[Kind]) -> Iterator[Run[Kind]]:
    start = 0
    for kind, alike in groupby(kinds):
        yield (run := Run(kind, len(list(alike)), start))
        start += run.count


def cycles(kinds: Sequence[Kind]) -> Iterator[tuple[list[Run[Kind]], int]]:
    """Folds a stack. Yields each stretch of it as the runs of its first round, and its number of rounds."""
    runs = list(_runs(kinds))
    while runs:
        choices = [(period, _rounds(runs, period)) for period in range(2, _LONGEST_CYCLE + 1)]
        repeating = [(period, rounds) for period, rounds in choices if rounds > 1]
        period, rounds = max(repeating, key=lambda choice: choice[0] * choice[1], default=(1, 1))
        yield runs[:period], rounds
        runs = runs[period * rounds :]


def _rounds(runs: list[Run[Kind]], period: int) -> int:
    """Returns how many times the first `period` runs come in a row."""
    different = (index for index, run in enumerate(runs) if run[:2] != runs[index % period][:2])
    return next(different, len(runs)) // period
