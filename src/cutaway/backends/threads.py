"""How many threads this process can really keep busy."""

import os
from pathlib import Path


def available_threads(root: Path = Path("/")) -> int:
    """The smaller of CPU affinity and the container's quota, shared among the ranks on this machine."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "1")
    share = min([cores, *_quotas(root)]) / (int(ranks) if ranks.isdecimal() and int(ranks) else 1)
    return max(1, int(share))


def _quotas(root: Path) -> list[float]:
    """In CPUs, for this process's control group and each one above it, under cgroup v2 and v1."""
    groups = {"/"} | {line.split(":", 2)[-1] for line in _words(root / "proc/self/cgroup")}
    quotas = []
    for group in {str(level).lstrip("/") for name in groups for level in (Path(name), *Path(name).parents)}:
        new, old = root / "sys/fs/cgroup" / group, root / "sys/fs/cgroup/cpu" / group
        for words in (
            _words(new / "cpu.max"),
            _words(old / "cpu.cfs_quota_us") + _words(old / "cpu.cfs_period_us"),
        ):
            # No limit is written as "max" or -1.
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                quotas.append(int(words[0]) / int(words[1]))
    return quotas


def _words(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8", errors="replace").split()
    except OSError:
        return []
