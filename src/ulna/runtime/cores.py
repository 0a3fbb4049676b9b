"""How many threads are worth starting."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from pathlib import Path

_FAST_SHARE = 0.8
"""Of the best core's rating. Little cores rate about half of big ones; cores of one kind differ by a few percent."""


def default_threads() -> int:
    """The fast physical cores that this process's affinity and cgroup quota allow."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    cores = fast_cores(allowed, Path("/sys/devices/system/cpu"))
    return max(1, int(min(cores, cpu_quota(Path("/sys/fs/cgroup"), _read(Path("/proc/self/cgroup"))))))


def fast_cores(allowed: Iterable[int], system: Path) -> int:
    ratings = {}
    for cpu in allowed:
        folder = system / f"cpu{cpu}"
        core = _read(folder / "topology/thread_siblings_list") or str(cpu)
        rating = _read(folder / "cpu_capacity") or _read(folder / "cpufreq/cpuinfo_max_freq")
        ratings[core] = int(rating) if rating.isdigit() else 0
    best = max(ratings.values())
    return sum(rating >= _FAST_SHARE * best for rating in ratings.values())


def cpu_quota(root: Path, membership: str) -> float:
    """In cores: the tightest limit of the process's cgroup and its ancestors, in either version of cgroups."""
    own = next((line[3:] for line in membership.splitlines() if line.startswith("0::")), "/")
    group = Path(own.lstrip("/"))
    limits = [_read(root / folder / "cpu.max").split() for folder in (group, *group.parents)]
    limits.append([_read(root / "cpu/cpu.cfs_quota_us"), _read(root / "cpu/cpu.cfs_period_us")])
    numeric = (limit for limit in limits if len(limit) == 2 and all(map(str.isdigit, limit)))
    return min((int(quota) / int(period) for quota, period in numeric), default=math.inf)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
