"""How many threads are worth starting."""

from __future__ import annotations

import math
import os
from pathlib import Path

from ulna.backends.topology import SYSTEM, fast_cores, read_setting


def default_threads() -> int:
    """The fast physical cores that this process's affinity and cgroup quota allow."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    cores = len(fast_cores(allowed, SYSTEM))
    return max(1, int(min(cores, cpu_quota(Path("/sys/fs/cgroup"), read_setting(Path("/proc/self/cgroup"))))))


def cpu_quota(root: Path, membership: str) -> float:
    """In cores: the tightest limit of the process's cgroup and its ancestors, in either version of cgroups."""
    own = next((line[3:] for line in membership.splitlines() if line.startswith("0::")), "/")
    group = Path(own.lstrip("/"))
    limits = [read_setting(root / folder / "cpu.max").split() for folder in (group, *group.parents)]
    limits.append([read_setting(root / "cpu/cpu.cfs_quota_us"), read_setting(root / "cpu/cpu.cfs_period_us")])
    numeric = (limit for limit in limits if len(limit) == 2 and all(map(str.isdigit, limit)))
    return min((int(quota) / int(period) for quota, period in numeric), default=math.inf)
