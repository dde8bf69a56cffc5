"""Common prefixes, and who may reuse the KV cache of one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq


@dataclass(frozen=True)
class Owner:
    """Whoever asked for some generations. In the server, each request is an owner.

    Reusing a cache is quicker than computing it, and so tells the one who reuses it what the cache held.
    A cached prefix is therefore offered only to its own owner, and to owners with the same `cache_key`.
    """

    cache_key: str | None = None
    identity: Hashable = field(default_factory=object)

    def trusts(self, other: "Owner") -> bool:
        return other == self or (self.cache_key is not None and other.cache_key == self.cache_key)


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """The length of the longest common prefix of two texts, or of two lists of tokens."""
    return sum(takewhile(bool, map(eq, one, other)))
