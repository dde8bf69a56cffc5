"""The PyTorch backend's KV cache."""

from collections.abc import Mapping
from itertools import chain

import torch
from torch import Tensor

from cutaway.architecture.cache import LayerCache
from cutaway.architecture.shapes import sizes
from cutaway.backends.protocol import Cache


class TorchCache(Cache):
    """One sequence's keys and values. `layers` declares them, by the path of each attention's output.

    A layer's tensor is made on first use, on the device and in the type that the module then has.
    """

    def __init__(self, layers: Mapping[str, LayerCache], capacity: int) -> None:
        self._layers = layers
        self._capacity = capacity
        self._held: dict[str, Tensor] = {}  # 2 × 1 × kv_heads × capacity × head_size
        self._source: dict[str, tuple[Tensor, Tensor]] = {}  # cross-attention's keys and values

    @property
    def nbytes(self) -> int:
        return sum(held.nbytes for held in chain(self._held.values(), *self._source.values()))

    def copy(self, length: int, capacity: int) -> "TorchCache":
        twin = TorchCache(self._layers, max(length, capacity))
        twin._source, twin.source_length = dict(self._source), self.source_length
        twin._take(self, 0, length)
        return twin

    def follow(self, other: "TorchCache", shared: int) -> None:
        self._take(other, shared, other.length)

    @torch.inference_mode()
    def _take(self, other: "TorchCache", start: int, end: int) -> None:
        self.length = start
        for path, held in other._held.items():
            self.extend(path, *held[..., start:end, :].unbind())
        self.length = end

    def keep_source(self, path: str, key: Tensor, value: Tensor) -> None:
        """Stores a cross-attention's keys and values. They are copied, so the whole step's can be freed."""
        self._source[path] = key.clone(), value.clone()

    def source(self, path: str) -> tuple[Tensor, Tensor]:
        return self._source[path]

    def extend(self, path: str, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Store the new tokens' keys and values, and return those of every token so far."""
        end = self.length + key.shape[2]
        old = self._held.get(path)
        if old is None or old.shape[3] < end:
            layer, room = self._layers[path], max(end, self._capacity if old is None else 2 * old.shape[3])
            self._held[path] = key.new_empty(len(layer.boxes), 1, *sizes(layer.shape, room))
            if old is not None:
                self._held[path][..., : self.length, :] = old[..., : self.length, :]
        held = self._held[path]
        held[0, :, :, self.length : end], held[1, :, :, self.length : end] = key, value
        return held[0, :, :, :end], held[1, :, :, :end]
