"""How many threads this process can really keep busy."""

import os
from pathlib import Path

from cutaway.io.machine import control_groups, words


def available_threads(root: Path = Path("/")) -> int:
    """The smaller of CPU affinity and the container's quota, shared among the ranks on this machine."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "1")
    share = min([cores, *_quotas(root)]) / (int(ranks) if ranks.isdecimal() and int(ranks) else 1)
    return max(1, int(share))


def _quotas(root: Path) -> list[float]:
    """In CPUs, for this process's control group and each one above it."""
    quotas = []
    for group in control_groups("cpu", root):
        new, old = (
            words(group / "cpu.max"),
            words(group / "cpu.cfs_quota_us") + words(group / "cpu.cfs_period_us"),
        )
        for stated in (new, old):
            # No limit is written as "max" or -1.
            if len(stated) == 2 and all(word.isdecimal() and int(word) for word in stated):
                quotas.append(int(stated[0]) / int(stated[1]))
    return quotas
