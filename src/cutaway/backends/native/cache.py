"""The native engine's KV cache. csrc/ops.h gives its layout."""

from collections.abc import Callable

import numpy as np

from cutaway.backends.native.matrices import cache_capacity
from cutaway.backends.protocol import Cache, Floats
from cutaway.io.machine import TooLargeError


def aligned(count: int) -> Floats:
    """Returns `count` zeros that start on a cache line. They take no memory until they are written."""
    spare = np.zeros(count + 16, np.float32)
    skip = -spare.__array_interface__["data"][0] % 64 // 4
    return spare[skip : skip + count]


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

    @property
    def nbytes(self) -> int:
        return self.numbers.nbytes

    def copy(self, length: int, capacity: int) -> "NativeCache":
        twin = NativeCache(self.head_sizes, max(length, capacity), self._check)
        twin.length, start = length, 0
        for size in self.head_sizes:  # each head's tokens fill its own stretch from the front
            count = size * cache_capacity(length)
            twin.numbers[start * twin.capacity :][:count] = self.numbers[start * self.capacity :][:count]
            start += size
        return twin

    def make_room(self, tokens: int) -> None:
        if tokens > self.capacity:
            self._check(self.length + tokens)  # the old tokens are held twice as they are moved
            try:
                larger = self.copy(self.length, max(tokens, 2 * self.capacity))
            except TooLargeError:  # there is no room to double, so grow by less
                larger = self.copy(self.length, self.length + tokens)
            self.capacity, self.numbers = larger.capacity, larger.numbers
