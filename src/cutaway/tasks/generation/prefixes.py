"""How far two texts, or two lists of tokens, begin alike."""

from collections.abc import Sequence
from itertools import takewhile
from operator import eq


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    return sum(takewhile(bool, map(eq, one, other)))
