"""The order of the examples, as a function of the seed. It needs no memory, and no state to resume."""

from hashlib import blake2b


def stable_hash(*numbers: int) -> int:
    """63 bits that depend on all of the numbers, and are the same on every machine."""
    return int.from_bytes(blake2b(repr(numbers).encode(), digest_size=8).digest(), "little") >> 1


def shuffled(index: int, count: int, key: int) -> int:
    """The item at `index` of a random order of `count` items.

    A Feistel network permutes the numbers of an even count of bits. Those that land too high go round again.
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
