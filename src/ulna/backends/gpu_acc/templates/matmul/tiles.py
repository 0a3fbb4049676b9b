"""The tiles and groups that fit a matrix product on a device."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ulna.backends.gpu_acc.codegen.dots import VECTOR, Dot
from ulna.backends.gpu_acc.opencl.device import DeviceLimits
from ulna.backends.gpu_acc.opencl.launches import power_of_two
from ulna.backends.gpu_acc.templates.matmul.estimates import Problem, cycles
from ulna.backends.gpu_acc.templates.matmul.gemm import UNROLLED_SUMS, Direct, Staged
from ulna.backends.gpu_acc.templates.matmul.sums import Tile
from ulna.compiler.fusion.summation import PRODUCTS

OFFERED = 32
_OF_A_KIND = 3
"""The estimate is fitted to one GPU, so the tuner is offered the best few of each template and register tile."""

_SMALL_GROUP = 64
_LINE_VECTORS = 8
"""So many work-items side by side read one cache line of the right operand."""


def frugal(problem: Problem, dots: Sequence[Dot], limits: DeviceLimits) -> Direct:
    """Return a schedule with no local memory, and few enough registers for Mali to keep all its threads."""
    rows, most = min(4, problem.rows), min(_SMALL_GROUP, limits.largest_group, limits.axis_sizes[0])
    across = min(_widths(-(-problem.columns // VECTOR))[0], most)
    dot = next(each for each in dots if not each.is_shared)
    return Direct(Tile(dot, rows, 1, min(most // across, -(-problem.rows // rows)), across))


def adaptive(problem: Problem, dot: Dot, limits: DeviceLimits) -> list[Direct]:
    """List small tiles, whose sums are split among as many lanes as each new shape needs."""
    split_lanes = None if 4 * dot.lanes * limits.largest_group <= limits.local_bytes else 1
    if dot.is_shared:
        return [Direct(Tile(dot, rows, 1, 1, 1), split_lanes) for rows in (2, 4)]
    across = power_of_two(min(-(-problem.columns // VECTOR), _LINE_VECTORS, limits.axis_sizes[0], limits.largest_group))
    heights = dict.fromkeys(min(n, problem.rows) for n in (4, 2))
    small = (Direct(Tile(dot, rows, 1, 1, across), split_lanes) for rows in heights)
    return sorted(small, key=lambda each: not _is_within_budget(problem, each, limits))


@functools.lru_cache(256)
def ranked(problem: Problem, dots: tuple[Dot, ...], limits: DeviceLimits) -> tuple[Direct | Staged, ...]:
    """List the schedules to offer, likeliest first. Those beyond a register budget are left for the tuner to try."""
    fitting = (each for dot in dots for each in candidates(problem, dot, limits))
    ordered = sorted(fitting, key=lambda each: cycles(problem, each, limits))
    if limits.register_budget is None:
        return tuple(_varied(ordered)[:OFFERED]) or (frugal(problem, dots, limits),)
    within = _varied(each for each in ordered if _is_within_budget(problem, each, limits))
    offered = [*within[: OFFERED // 2], frugal(problem, dots, limits), *_varied(ordered)]
    return tuple(dict.fromkeys(offered))[:OFFERED]


def _varied(schedules: Iterable[Direct | Staged]) -> list[Direct | Staged]:
    """Keep the first few schedules of each kind."""
    kinds: Counter[object] = Counter()
    kept = []
    for each in schedules:
        kind = type(each), each.tile.dot, each.tile.rows, each.tile.vectors
        kinds[kind] += 1
        if kinds[kind] <= _OF_A_KIND:
            kept.append(each)
    return kept


def _is_within_budget(problem: Problem, schedule: Direct | Staged, limits: DeviceLimits) -> bool:
    return limits.register_budget is None or _registers(problem, schedule) <= limits.register_budget


def _registers(problem: Problem, schedule: Direct | Staged) -> int:
    """Estimate a work-item's registers, as fitted to what AMD's and Intel's compilers gave for 200 schedules.

    AMD's loads the operands of all the unrolled steps before it multiplies any. Blocked sums, and rows that are more
    than a vector load, cost up to another register for every sum.
    """
    tile, dot = schedule.tile, schedule.tile.dot
    row_loads = max(dot.words * dot.group // problem.unit, dot.words) if isinstance(schedule, Direct) else dot.words
    operands = tile.rows * row_loads + dot.words * dot.lanes * tile.vectors
    is_gathered = problem.unit < VECTOR or problem.depthwise_taps > 0 or (dot.group > 1 and problem.taps > 1)
    zero_points = 2 * tile.rows * (dot.group > 1)
    held = tile.sums + (tile.sums if is_gathered or problem.depth > PRODUCTS.plain else zero_points)
    if isinstance(schedule, Direct):
        return held + schedule.unroll * operands + 30
    group_vectors = VECTOR * tile.items * schedule.split_lanes
    fetched = sum(-(-size * schedule.depth // group_vectors) for size in (tile.height, tile.width))
    return held + schedule.steps * operands + 8 * fetched + 10


def candidates(problem: Problem, dot: Dot, limits: DeviceLimits) -> Iterator[Direct | Staged]:
    """Yield all schedules that fit the device, and that leave most of their work-items something to do."""
    steps = -(-problem.depth // (dot.group * dot.words * dot.team[1]))
    for tile, split_lanes in itertools.product(_tiles(problem, dot), (1, 2, 4, 8, 16, 32)):
        group_size = tile.items * split_lanes
        fits = (
            group_size <= limits.largest_group
            and tile.items <= limits.axis_sizes[0]
            and split_lanes <= limits.axis_sizes[1]
        )
        if not fits or group_size < min(_SMALL_GROUP, problem.rows * problem.columns // 64) or split_lanes > steps:
            continue
        if split_lanes > 1 and 4 * dot.lanes * group_size > limits.local_bytes:
            continue
        most = min(UNROLLED_SUMS // tile.sums, 4)
        yield from (Direct(tile, split_lanes, n) for n in (1, 2, 4) if n <= most and n // 2 * split_lanes < steps)
        if limits.has_local_memory and dot.words == VECTOR and tile.rows >= 2 and min(tile.height, tile.width) >= 16:
            for each in (Staged(tile, split_lanes, n) for n in (1, 2, 4) if n // 2 * split_lanes < steps):
                if each.depth >= 8 and each.local_bytes < limits.local_bytes:
                    yield each


def _tiles(problem: Problem, dot: Dot) -> Iterator[Tile]:
    team_rows, team_columns = dot.team[0], dot.team[1] * dot.lanes
    shapes = (
        [*itertools.product((2, 4, 8), (1, 2))] if dot.is_shared else [(1, 1), (2, 1), (4, 1), (8, 1), (4, 2), (8, 2)]
    )
    for rows, vectors in shapes:
        is_too_tall = rows * team_rows >= 2 * problem.rows and rows > shapes[0][0]
        if is_too_tall or (vectors > 1 and problem.columns <= team_columns):
            continue
        tall, wide = -(-problem.rows // (rows * team_rows)), -(-problem.columns // (vectors * team_columns))
        widths = range(1, min(wide, 4) + 1) if dot.is_shared else _widths(wide)
        for down, across in itertools.product((1, 2, 4, 8, 16, 32, 64), widths):
            if down < 2 * tall:
                yield Tile(dot, rows, vectors, down, across)


def _widths(wide: int) -> list[int]:
    """List how many work-items might be side by side, out of `wide`, with the likeliest first."""
    widths = {min(n, wide) for n in (2, 4, 8, 16)} | {n for n in (6, 12) if wide % n == 0}
    return sorted(widths, key=lambda n: (abs(n - _LINE_VECTORS), n))
