"""The PyTorch backend's KV cache."""

from collections.abc import Mapping
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from cutaway.architecture.cache import LayerCache
from cutaway.backends.protocol import Cache

Slot = tuple[str, int]  # an attention's output, and the index of one of the boxes that it caches


class _Held(NamedTuple):
    """One box's cached values. The tokens are on the last axis but one."""

    values: Tensor
    base: int  # the position of the first of them


class TorchCache(Cache):
    """One sequence's keys, values, latents and states. `layers` has each attention's, by its output.

    A tensor is made on first use, on the device and in the type that the module then has.
    """

    def __init__(self, layers: Mapping[str, LayerCache], capacity: int) -> None:
        self._layers = layers
        self._capacity = capacity
        self._held: dict[Slot, _Held] = {}
        self.states: dict[str, Tensor] = {}  # each is replaced, never changed, so copies can share it
        self._source: dict[str, tuple[Tensor, Tensor]] = {}  # cross-attention's keys and values

    @property
    def nbytes(self) -> int:
        own = (held.values for held in self._held.values())
        return sum(one.nbytes for one in chain(own, self.states.values(), *self._source.values()))

    def can_rewind(self, length: int) -> bool:
        has_state = not self.states or (length == self.length and not self.unfinished)
        has_tokens = all(
            self._layers[slot[0]].first_needed(length) >= base for slot, (_, base) in self._held.items()
        )
        return length == 0 or (length <= self.length and has_state and has_tokens)

    def truncate(self, length: int) -> None:
        super().truncate(length)
        if length == 0:
            self._held, self.states = {}, {}

    def copy(self, length: int, capacity: int) -> "TorchCache":
        self._check_rewind(length)
        twin = TorchCache(self._layers, max(length, capacity))
        twin._source, twin.source_length = dict(self._source), self.source_length
        twin._take(self, 0, length)
        return twin

    def follow(self, other: "TorchCache", shared: int) -> None:
        self._take(other, shared, other.length)

    @torch.inference_mode()
    def _take(self, other: "TorchCache", shared: int, end: int) -> None:
        """Makes it hold the first `end` tokens of `other`, given that it has the first `shared` already."""
        for slot, (values, base) in other._held.items() if end else ():
            start = shared
            if self._layers[slot[0]].window:  # the two may have dropped different tokens
                start = self._layers[slot[0]].first_needed(end)
                self._held.pop(slot, None)
            self._write(slot, values[..., start - base : end - base, :], start)
        self.states, self.length = dict(other.states) if end else {}, end

    def keep_source(self, path: str, key: Tensor, value: Tensor) -> None:
        """Stores a cross-attention's keys and values. They are copied, so the whole step's can be freed."""
        self._source[path] = key.clone(), value.clone()

    def source(self, path: str) -> tuple[Tensor, Tensor]:
        return self._source[path]

    def extend(self, slot: Slot, new: Tensor, padded: bool) -> Tensor:
        """Stores a box's value for the new tokens, and returns it for every token that they may read.

        If it is `padded`, zeros stand before that for the tokens that a window has left behind.
        """
        values, base = self._write(slot, new, self.length)
        first = self._layers[slot[0]].first_needed(self.length)
        needed = values[..., first - base : self.length + new.shape[-2] - base, :]
        return functional.pad(needed, (0, 0, first, 0)) if padded and first else needed

    def _write(self, slot: Slot, new: Tensor, start: int) -> _Held:
        """Stores the tokens from position `start` on. To make room it grows, or drops what it can."""
        layer, end, old = self._layers[slot[0]], start + new.shape[-2], self._held.get(slot)
        room = old.values.shape[-2] if old else 0
        if old is None or end - old.base > room or room > layer.room(room):
            first = layer.first_needed(start) if old else start
            room = max(end - first, layer.room(2 * room or self._capacity))
            self._held[slot] = _Held(new.new_empty(*new.shape[:-2], room, new.shape[-1]), first)
            if old:
                kept = old.values[..., first - old.base : start - old.base, :]
                self._held[slot].values[..., : start - first, :] = kept
        values, base = held = self._held[slot]
        values[..., start - base : end - base, :] = new
        return held
