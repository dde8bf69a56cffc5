"""The native engine's KV cache. csrc/ops.h gives its layout."""

from collections.abc import Callable
from functools import lru_cache
from itertools import groupby

import numpy as np

from cutaway.backends.native._core import PANEL
from cutaway.backends.native.matrices import cache_capacity
from cutaway.backends.protocol import Cache, Floats
from cutaway.io.machine import TooLargeError


def aligned(count: int) -> Floats:
    """Returns `count` zeros that start on a cache line. They take no memory until they are written."""
    spare = np.zeros(count + 16, np.float32)
    skip = -spare.__array_interface__["data"][0] % 64 // 4
    return spare[skip : skip + count]


@lru_cache(maxsize=16)
def _runs(head_sizes: tuple[int, ...]) -> list[tuple[int, int]]:
    """Returns each run of heads of one size, as that size and how many they are."""
    return [(size, len(list(run))) for size, run in groupby(head_sizes)]


class NativeCache(Cache):
    def __init__(self, head_sizes: tuple[int, ...], capacity: int, check: Callable[[int], None]) -> None:
        """`head_sizes` has an entry for each value head and each key head of every attention, in order.

        `check` refuses a number of tokens for which there is no memory.
        """
        check(capacity)
        self._check = check
        self.head_sizes = head_sizes
        self.capacity = cache_capacity(int(capacity))
        self.numbers = aligned(sum(head_sizes) * self.capacity)
        self.source: NativeCache | None = None  # cross-attention's keys and values

    @property
    def nbytes(self) -> int:
        return self.numbers.nbytes + (self.source.nbytes if self.source else 0)

    def copy(self, length: int, capacity: int) -> "NativeCache":
        twin = NativeCache(self.head_sizes, max(length, capacity), self._check)
        twin.source, twin.source_length = self.source, self.source_length
        twin._take(self, 0, length)
        return twin

    def follow(self, other: "NativeCache", shared: int) -> None:
        self.make_room(other.length)
        self._take(other, shared, other.length)

    def _take(self, other: "NativeCache", start: int, end: int) -> None:
        """Copies the panels that hold the tokens from `start` to `end`, and forgets any later tokens."""
        first, last, offset = start - start % PANEL, cache_capacity(end), 0
        for size, count in _runs(self.head_sizes):  # each head's tokens fill its own stretch from the front
            ours, theirs = (
                cache.numbers[offset * cache.capacity :][: count * size * cache.capacity].reshape(count, -1)
                for cache in (self, other)
            )
            ours[:, first * size : last * size] = theirs[:, first * size : last * size]
            offset += count * size
        self.length = end

    def make_room(self, tokens: int) -> None:
        if tokens > self.capacity:
            self._check(self.length + tokens)  # the old tokens are held twice as they are moved
            try:
                larger = self.copy(self.length, max(tokens, 2 * self.capacity))
            except TooLargeError:  # there is no room to double, so grow by less
                larger = self.copy(self.length, self.length + tokens)
            self.capacity, self.numbers = larger.capacity, larger.numbers
