"""Whether a PyTorch device can be used, and whether work fits in its memory."""

import torch

from cutaway.errors import CutawayError
from cutaway.io.machine import check_memory, too_large


def checked_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0].split(". ")[0]
        raise CutawayError(f"The device {name!r} cannot be used: {reason}. Try cpu.") from None
    return device


def check_room(device: torch.device, needed: float, work: str, advice: str, on_host: float = 0) -> None:
    """Raises unless `needed` bytes fit on the device, and `on_host` more bytes fit in main memory.

    A device with memory of its own is checked only if it is a CUDA device.
    """
    if device.type == "cuda" and needed > (room := torch.cuda.get_device_properties(device).total_memory):
        raise too_large(needed, work, room, f"the GPU {device} has", advice)
    check_memory(on_host + needed * (device.type in ("cpu", "mps")), work, advice)
