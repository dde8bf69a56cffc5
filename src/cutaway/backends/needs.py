"""The memory that a model's weights will need, checked before any are downloaded or made."""

import numpy as np

from cutaway.architecture.description import Architecture
from cutaway.backends.choice import Settings
from cutaway.checkpoints.hub import Repository
from cutaway.checkpoints.source import Source, stated_type
from cutaway.io.machine import check_memory


def check_download(source: Source, settings: Settings) -> None:
    """Weights that are already here are left to the backend, which sees their real types."""
    if isinstance(source.location, Repository) and not source.location.is_downloaded():
        _check(source.architecture, settings, 4 if stated_type(source) == "float32" else 2, originals=False)


def check_creation(architecture: Architecture, settings: Settings, random: bool) -> None:
    """A model that has no files keeps its weights beside the backend's copy. Given ones may be of 16 bits."""
    _check(architecture, settings, 4 if random else 2, originals=True)


def _check(architecture: Architecture, settings: Settings, width: int, originals: bool) -> None:
    """`width` is the bytes in each weight."""
    held = originals * width * architecture.parameter_count
    if settings.backend == "torch":
        from cutaway.backends.torch.backend import check_weights
        from cutaway.backends.torch.devices import checked_device

        check_weights(architecture, checked_device(settings.device), held)
    else:
        from cutaway.backends.native.backend import smaller
        from cutaway.backends.native.packing import Packing

        packing = Packing(architecture, lambda name: np.dtype(f"float{8 * width}"), settings.precision)
        check_memory(held + packing.size, architecture.name, smaller(settings.precision))
