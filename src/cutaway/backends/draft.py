"""What can guess a model's next tokens for less than the model takes, and what a step of each costs.

Decoding one token waits for memory, so a step can check several guesses in little more time than one.
"""

import threading
from dataclasses import dataclass
from functools import cached_property

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.counting import active_parameters
from cutaway.backends.native.backend import NativeBackend
from cutaway.backends.native.packing import Packing
from cutaway.backends.native.store import SMALLEST_STORED
from cutaway.checkpoints.weights import StoredWeights
from cutaway.io.machine import memory

# Times are counted in bytes that could have been read from memory meanwhile. These figures are a typical
# CPU's. They decide only how many tokens are guessed, and never which tokens are chosen.
_PRODUCT = {"exact": 0.3, "int8": 0.17, "int4": 0.17}  # one multiplication by a weight
_STEP, _BLOCK = 15e6, 0.7e6  # the work around the products: in each step, and in each block
_MEMORY_SHARE = 0.6  # the most of the memory that a model and its int8 copy may take together


@dataclass(frozen=True)
class Speed:
    """Estimates how long a backend's steps take."""

    model: Architecture
    precision: str
    weight_bytes: int

    @cached_property
    def _active(self) -> tuple[int, float]:
        """How many weights a token uses, and their share of all."""
        active = active_parameters(self.model)
        return active, active / self.model.parameter_count

    def step(self, rows: int, cache_bytes: int) -> float:
        count, share = self._active
        touched = 1 - (1 - share) ** rows  # more rows wake more experts
        products = rows * (count * _PRODUCT[self.precision] + cache_bytes * 0.1)
        # Reading and multiplying overlap, but not perfectly.
        work = ((self.weight_bytes * touched + cache_bytes) ** 2 + products**2) ** 0.5
        return float(work + self._overhead)

    @cached_property
    def _overhead(self) -> float:
        return _STEP + _BLOCK * len(self.model.graph.blocks)


def _speed_of(backend: NativeBackend) -> Speed:
    return Speed(backend.architecture, backend.precision, backend.packing.size)


class Draft:
    """A model's ways to guess. It may always copy from its own text, and may also have a cheaper model.

    Attributes:
        speed: That of the model itself.
        cheaper: That of the cheaper model, if there is one.
        shares_caches: Whether that is the model's own int8 copy, which reads the model's own keys and values.
    """

    def __init__(self, model: NativeBackend, smaller: NativeBackend | None = None) -> None:
        self._model, self._backend, self._lock = model, smaller, threading.Lock()
        self.speed, self.shares_caches = _speed_of(model), smaller is None

    @cached_property
    def cheaper(self) -> Speed | None:
        if self._backend:
            return _speed_of(self._backend)
        model, weights = self._model, self._model.weights()
        # Only a checkpoint's copy is kept on disk. Any other would have to be packed again at each start.
        if model.precision != "exact" or not isinstance(weights, StoredWeights):
            return None
        size = Packing(model.architecture, weights.dtype, "int8").size
        fits = model.packing.size + size <= _MEMORY_SHARE * memory()[0]
        return Speed(model.architecture, "int8", size) if fits else None

    def open_if_large(self) -> None:
        """Opens the int8 copy now, if packing it in the middle of a step could keep others waiting."""
        if self.cheaper and self.cheaper.weight_bytes >= SMALLEST_STORED:
            _ = self.backend

    @property
    def is_open(self) -> bool:
        return self._backend is not None

    @property
    def backend(self) -> NativeBackend:
        """The cheaper model. The int8 copy is opened, and if need be packed, when it is first used."""
        with self._lock:
            if self._backend is None:
                model = self._model
                self._backend = NativeBackend(
                    model.architecture, model.weights(), "int8", model.threads, model
                )
            return self._backend
