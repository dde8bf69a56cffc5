"""Checks the backend settings (precision, device and threads), and creates the backend that they ask for."""

from dataclasses import dataclass

from cutaway.backends.options import Options
from cutaway.backends.protocol import Backend
from cutaway.backends.threads import available_threads
from cutaway.checkpoints.checkpoint import Checkpoint
from cutaway.errors import CutawayError, needs_extra
from cutaway.io.settings import checked


@dataclass(frozen=True)
class Settings:
    precision: str
    backend: str
    device: str
    threads: int


def check_settings(precision: str, backend: str | None, device: str, threads: int | None) -> Settings:
    """Checks the settings and fills in their defaults. Call it first, so a mistake costs no download."""
    device = str(device)
    backend = backend or ("native" if device == "cpu" else "torch")
    checked(Options, {"precision": precision, "backend": backend, "threads": threads})
    if backend == "native" and device != "cpu":
        raise CutawayError(f"The native engine runs on the CPU alone. For {device}, use the torch backend.")
    if backend == "torch":
        if precision != "exact":
            raise CutawayError(
                f"{precision} needs the native engine, on the CPU. With torch, use exact precision."
            )
        with needs_extra("train", "torch", "The torch backend"):
            from cutaway.backends.torch.devices import checked_device
        checked_device(device)
    return Settings(precision, backend, device, int(threads or available_threads()))


def make_backend(checkpoint: Checkpoint, settings: Settings) -> Backend:
    if settings.backend == "torch":
        from cutaway.backends.torch.backend import TorchBackend

        return TorchBackend(checkpoint.architecture, checkpoint.weights, settings.device, settings.threads)
    from cutaway.backends.native.backend import NativeBackend

    return NativeBackend(checkpoint.architecture, checkpoint.weights, settings.precision, settings.threads)
