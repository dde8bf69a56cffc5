"""Random orders that are a function of the seed, so they need no memory and no state to resume."""

from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray


def stable_hash(*values: int | str) -> int:
    """63 bits that depend on all of the values, and are the same on every machine."""
    return int.from_bytes(blake2b(repr(values).encode(), digest_size=8).digest(), "little") >> 1


def hash_each(numbers: NDArray[Any], seed: int) -> NDArray[np.uint64]:
    """A random number for each of these, by SplitMix64. NumPy's generators may change between releases."""
    mixed: NDArray[np.uint64] = numbers.astype(np.uint64) + np.uint64(stable_hash(seed))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed


def shuffled(index: int, count: int, key: int) -> int:
    """The item at `index` of a random order of `count` items.

    A Feistel network permutes all numbers of an even count of bits. A result of `count` or more is put
    through it again until it is in range, which keeps the mapping one to one.
    """
    bits = max(3, -(-count.bit_length() // 2))
    mask = (1 << bits) - 1
    while True:
        left, right = index >> bits, index & mask
        for turn in range(4):
            left, right = right, left ^ (stable_hash(key, turn, right) & mask)
        index = left << bits | right
        if index < count:
            return index
