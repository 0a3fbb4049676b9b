"""How many threads there may be, and which CPUs are the fast ones on a machine with big and little cores."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable
from pathlib import Path

SYSTEM = Path("/sys/devices/system/cpu")

MOST_THREADS = 256
"""The pool has a record for each, and no more."""

_FAST_SHARE = 0.8
"""Of the best core's rating. Little cores rate about half of big ones; cores of one kind differ by a few percent."""


def default_threads() -> int:
    """The fast physical cores that this process's affinity and cgroup quota allow."""
    return max(1, int(min(len(fast_cores(_allowed(), SYSTEM)), _own_quota(), MOST_THREADS)))


def usable_cpus() -> int:
    """How many threads can compute at once, on cores of any kind."""
    return math.ceil(min(len(_allowed()), _own_quota()))


def core_counts() -> dict[str, int]:
    """Of the physical cores that this process's affinity allows."""
    return {"cores": len(fast_cores(_allowed(), SYSTEM, 0)), "fast_cores": len(fast_cores(_allowed(), SYSTEM))}


def _allowed() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _own_quota() -> float:
    return cpu_quota(Path("/sys/fs/cgroup"), read_setting(Path("/proc/self/cgroup")))


def cpu_quota(root: Path, membership: str) -> float:
    """In cores: the tightest limit of the process's cgroup and its ancestors, in either version of cgroups."""
    own = next((line[3:] for line in membership.splitlines() if line.startswith("0::")), "/")
    group = Path(own.lstrip("/"))
    limits = [read_setting(root / folder / "cpu.max").split() for folder in (group, *group.parents)]
    limits.append([read_setting(root / "cpu/cpu.cfs_quota_us"), read_setting(root / "cpu/cpu.cfs_period_us")])
    numeric = (limit for limit in limits if len(limit) == 2 and all(map(str.isdigit, limit)))
    return min((int(quota) / int(period) for quota, period in numeric), default=math.inf)


def fast_cores(allowed: Iterable[int], system: Path, share: float = _FAST_SHARE) -> list[set[int]]:
    """For each fast physical core, its allowed CPUs. Where the system says nothing, each CPU is a fast core."""
    cpus: dict[str, set[int]] = {}
    ratings = {}
    for cpu in allowed:
        folder = system / f"cpu{cpu}"
        core = read_setting(folder / "topology/thread_siblings_list") or str(cpu)
        rating = read_setting(folder / "cpu_capacity") or read_setting(folder / "cpufreq/cpuinfo_max_freq")
        ratings[core] = int(rating) if rating.isdigit() else 0
        cpus.setdefault(core, set()).add(cpu)
    best = max(ratings.values())
    return [cpus[core] for core, rating in ratings.items() if rating >= share * best]


def cpus_for_worker(number: int, allowed: set[int], system: Path) -> set[int]:
    """The caller is thread 0, and a run on `n` threads uses the first `n`. As many as fit stay on the fast cores."""
    cores = fast_cores(allowed, system)
    return set().union(*cores) if number < len(cores) else allowed


def read_setting(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
