"""The limits that Linux's control groups, of either version, put on a process: a container's, or a systemd unit's."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_OWN = Path("/proc/self")
_MEMBERSHIP = re.compile(r"^\d+:(?P<controllers>.*?):(?P<path>.*)", re.MULTILINE)
_MOUNT = re.compile(
    r"^\S+ \S+ \S+ (?P<root>\S+) (?P<at>\S+) .* - (?P<kind>cgroup2?) \S* (?P<options>\S+)", re.MULTILINE
)


def memory_limit(process: Path = _OWN) -> float:
    """Return the bytes beyond which the process is killed, or infinity."""
    names = "memory.max", "memory.limit_in_bytes"
    limits = (read_setting(group / name) for group in _groups(process, "memory") for name in names)
    return min(map(int, filter(str.isdigit, limits)), default=math.inf)


def cpu_quota(process: Path = _OWN) -> float:
    """Return how many cores the process may keep busy, or infinity."""
    return min(map(_quota_of, _groups(process, "cpu")), default=math.inf)


def _quota_of(group: Path) -> float:
    quota, _, period = read_setting(group / "cpu.max").partition(" ")
    if not quota:
        quota, period = read_setting(group / "cpu.cfs_quota_us"), read_setting(group / "cpu.cfs_period_us")
    return int(quota) / int(period) if quota.isdigit() and period.isdigit() else math.inf


def _groups(process: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of the process's group and of its ancestors, whose limits bind it too."""
    memberships = _MEMBERSHIP.findall(read_setting(process / "cgroup"))
    path_of = {name: PurePosixPath(path) for names, path in memberships for name in names.split(",")}
    for root, mount_point, kind, options in _MOUNT.findall(read_setting(process / "mountinfo")):
        if kind == "cgroup2" or controller in options.split(","):
            # Version 2 names no controller. A container may have only its own part of the tree mounted.
            path, top = path_of.get("" if kind == "cgroup2" else controller), _unescaped(root)
            inside = path.relative_to(top) if path and path.is_relative_to(top) else PurePosixPath()
            yield from (Path(_unescaped(mount_point), each) for each in (inside, *inside.parents))


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)


def read_setting(path: Path) -> str:
    """Return the text of one of the kernel's files, which is empty if this system does not have it."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
