"""Chooses the schedules of attention that may have few queries."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ulna.backends.gpu_acc.codegen.source import Routine
from ulna.backends.gpu_acc.opencl.device import DeviceLimits
from ulna.backends.gpu_acc.opencl.launches import power_of_two
from ulna.backends.gpu_acc.templates.attention.split import Split, members_of
from ulna.backends.gpu_acc.templates.schedules import BuildContext, Schedule
from ulna.compiler.fusion.kernels import Kernel, parts_of
from ulna.compiler.fusion.online_attention import AttentionKernel
from ulna.ir import dims

_FEW_QUERIES = 4
_MOST_TEAMS, _MOST_HEADS, _MOST_PARTS = 16, 4, 16


@dataclass(frozen=True)
class ByQueries:
    """The schedule for a dynamic number of queries. Both are built, and each run takes one."""

    few: Split
    many: Schedule

    def routines(self, context: BuildContext, *kernels: Kernel) -> list[Routine]:
        (kernel,) = kernels
        assert isinstance(kernel, AttentionKernel)
        is_many = dims.clamp(kernel.space[2] - _FEW_QUERIES, 0, 1)
        flags: list[tuple[Schedule, dims.Dim]] = [(self.few, 1 - is_many), (self.many, is_many)]
        return [routine.only_if(flag) for each, flag in flags for routine in each.routines(context, kernel)]

    def __repr__(self) -> str:
        return f"{self.few}, or {self.many}"


def with_splits(bands: Sequence[Schedule], kernel: AttentionKernel, limits: DeviceLimits) -> list[Schedule]:
    """Add to the schedules that take bands of queries, if there may be few queries for many keys."""
    _, _, steps, count = kernel.space
    least, most = dims.bounds(steps)
    takes_turns = limits.is_cpu and not limits.has_local_memory  # a core runs a group's work-items one after another
    splits = _splits(kernel, limits) if least <= _FEW_QUERIES and steps != count and not takes_turns else []
    if not splits or most <= _FEW_QUERIES:
        return [*splits, *bands]
    return [*(ByQueries(each, bands[0]) for each in splits), *(ByQueries(splits[0], each) for each in bands[1:])]


def _splits(kernel: AttentionKernel, limits: DeviceLimits) -> list[Split]:
    """List those that fit. In the first, heads share a group only as far as that leaves a group for each unit."""
    teams = min(power_of_two(min(limits.largest_group, limits.axis_sizes[1])) // members_of(kernel), _MOST_TEAMS)
    queries = max(dims.bounds(kernel.space[0])[0], 1) * max(dims.bounds(kernel.space[1])[0], 1)
    indices = (each for end in (kernel.first, kernel.stop) for each in parts_of(end, "index"))
    sharing = dims.exact_quotient(kernel.space[1], kernel.keys.shape[1])
    assert isinstance(sharing, int)
    sharing = sharing if all(each.data.strides[1] == 0 for each in indices) else 1
    counts = [heads for heads in range(_MOST_HEADS, 0, -1) if sharing % heads == 0]
    # Other GPUs have half the registers.
    steps, most_heads = ((8, 16, 4), _MOST_HEADS) if limits.nvidia_generation else ((4, 8, 2), _MOST_HEADS // 2)
    likeliest = next((heads for heads in counts if heads <= most_heads and queries >= heads * limits.compute_units), 1)
    splits = (
        Split(teams, keys, heads, min(power_of_two(math.ceil(2 * limits.compute_units * heads / queries)), _MOST_PARTS))
        for keys in steps
        for heads in (likeliest, *counts)
    )
    fitting = (each for each in splits if 16 * sum(each.sections(kernel)) <= limits.usable_local_bytes)
    return list(dict.fromkeys(fitting)) if teams > 1 else []
