"""What the machine and the container allow this process, and refusing work that cannot fit."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from cutaway.errors import CutawayError
from cutaway.io.units import spell_bytes


class TooLargeError(CutawayError):
    """The work needs more memory than there is, so none of it was begun."""


def check_memory(needed: float, work: str, advice: str) -> None:
    """Refuse work that cannot fit. `needed` is a lower bound in bytes, so nothing that fits is refused."""
    room, owner = memory()
    if needed > room:
        raise too_large(needed, work, room, owner, advice)


def too_large(needed: float, work: str, room: float, owner: str, advice: str) -> TooLargeError:
    return TooLargeError(
        f"{work} needs at least {spell_bytes(needed)} of memory, but {owner} {spell_bytes(room)}. {advice}"
    )


def memory() -> tuple[float, str]:
    """The most bytes that this process could hold, and words for where that limit comes from."""
    if not (stated := os.environ.get("CUTAWAY_MEMORY_GB")):
        return installed_memory()
    with suppress(ValueError):
        if float(stated) > 0:
            return float(stated) * 1e9, "CUTAWAY_MEMORY_GB allows"
    raise CutawayError(f"CUTAWAY_MEMORY_GB must be a number above 0, not {stated!r}.")


@cache
def installed_memory(root: Path = Path("/")) -> tuple[float, str]:
    """The total memory and swap, within any container's limits; infinite if that is not known.

    What is in use is not subtracted, since other programs may free it.
    """
    try:
        physical: float = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        physical = math.inf
    facts = words(root / "proc/meminfo")
    swap = 1024 * int(facts[facts.index("SwapTotal:") + 1]) if "SwapTotal:" in facts else 0
    groups = control_groups("memory", root)

    def least(*names: str) -> float:
        stated = [word for group in groups for name in names for word in words(group / name)]
        return min((int(word) for word in stated if word.isdecimal()), default=math.inf)

    allowed = min(
        min(physical, least("memory.max", "memory.limit_in_bytes")) + min(swap, least("memory.swap.max")),
        least("memory.memsw.limit_in_bytes"),
    )
    return allowed, "this container has" if allowed < physical + swap else "this machine has"


def control_groups(controller: str, root: Path) -> list[Path]:
    """The folders of this process's control group and each one above it, under cgroup v2 and v1."""
    mount = root / "sys/fs/cgroup"
    folders = {mount, mount / controller}
    for line in _text(root / "proc/self/cgroup").split("\n"):  # id:controllers:path, which may have spaces
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            top, group = mount / controller if controllers else mount, Path(name.lstrip("/"))
            folders |= {top / level for level in (group, *group.parents)}
    return sorted(folders)


def words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    """Empty if the file cannot be read. It is decoded as file names are, since it may hold some."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
