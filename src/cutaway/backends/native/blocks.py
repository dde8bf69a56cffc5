"""Blocks of memory for the engine's buffers and caches."""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from cutaway.backends.protocol import Floats

_LARGEST_SPARE = 4 << 20  # bytes. NumPy asks for huge pages from this size up, and those are cheap to touch.
_MOST_SPARES = 128


def aligned(count: int) -> Floats:
    """Returns `count` zeros that start on a cache line. They take no memory until they are written."""
    spare = np.zeros(count + 16, np.float32)
    skip = -spare.__array_interface__["data"][0] % 64 // 4
    return spare[skip : skip + count]


class SpareBlocks:
    """Keeps the small blocks of a model's caches that have ended, for its next ones.

    A batch of beam searches makes over a hundred small caches of one size, and would otherwise spend a tenth
    of its time on the page faults of new memory.
    """

    def __init__(self) -> None:
        self._blocks = deque[Floats](maxlen=_MOST_SPARES)  # each of its methods is atomic

    def take(self, count: int) -> Floats:
        """Returns a block with any contents. It comes back once nothing refers to that very array."""
        if 4 * count > _LARGEST_SPARE:
            return aligned(count)
        block = None
        with suppress(IndexError):
            block = self._blocks.popleft()  # one of another size is dropped, so that none is kept for ever
        if block is None or len(block) != count:
            block = aligned(count)
        lent = block[:]
        weakref.finalize(lent, self._blocks.append, block).atexit = False
        return lent
