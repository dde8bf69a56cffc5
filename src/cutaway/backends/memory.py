"""Checks that a model's weights will fit in memory, before they are downloaded or created."""

import numpy as np

from cutaway.architecture.architecture import Architecture
from cutaway.backends.settings import Settings
from cutaway.checkpoints.config import check_unquantised
from cutaway.checkpoints.hub import Repository
from cutaway.checkpoints.source import Source, stated_type
from cutaway.io.machine import check_memory


def check_download(source: Source, settings: Settings) -> None:
    """Raises if weights that have yet to be downloaded would not fit in memory, or are quantised.

    Weights that are already on disk are checked later by the backend, which can see their real types.
    """
    check_unquantised(source.stated_config(), source.architecture.name)
    if isinstance(source.location, Repository) and not source.location.is_downloaded():
        _check(source.architecture, settings, 4 if stated_type(source) == "float32" else 2, originals=False)


def check_creation(architecture: Architecture, settings: Settings, random: bool) -> None:
    """Raises if a model that is created in memory would not fit.

    With no file to read them from, the model keeps its original weights as well as the backend's copy. Random
    weights are float32. Weights that the caller supplies may be 16-bit, so that size is assumed.
    """
    _check(architecture, settings, 4 if random else 2, originals=True)


def _check(architecture: Architecture, settings: Settings, width: int, originals: bool) -> None:
    """`width` is the bytes per weight. `originals` says that the weights are kept as well as the copy."""
    held = originals * width * architecture.parameter_count
    if settings.backend == "torch":
        from cutaway.backends.torch.backend import check_weights
        from cutaway.backends.torch.devices import checked_device

        check_weights(architecture, checked_device(settings.device), held)
    else:
        from cutaway.backends.native.backend import memory_advice
        from cutaway.backends.native.packing import Packing

        packing = Packing(architecture, lambda name: np.dtype(f"float{8 * width}"), settings.precision)
        check_memory(held + packing.size, architecture.name, memory_advice(settings.precision))
