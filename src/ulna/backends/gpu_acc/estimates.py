"""Estimates how long a matrix product takes with a schedule, to put the likeliest first.

It counts what a compute unit must issue, load and wait for. Only the ratios of the costs matter.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from ulna.backends.gpu_acc.device import Limits
from ulna.backends.gpu_acc.dots import VECTOR
from ulna.backends.gpu_acc.gemm import Direct, Staged

_LAUNCH = 6000
_BYTES_PER_CYCLE = 12
_WARP = 32
_REGISTERS = 65536
_LOCAL_BYTES = 200 * 1024
"""Of a compute unit, which its groups share."""


class Problem(NamedTuple):
    """`unit` is how many numbers of a row one load can fetch. Each is the sum of `depthwise_taps`, if it has any."""

    batches: int
    rows: int
    depth: int
    columns: int
    taps: int
    unit: int
    depthwise_taps: int = 0


@dataclass(frozen=True)
class Costs:
    """In cycles."""

    tensor_step: float = 8.0
    issued_load: float = 2.0
    issued_tap: float = 6.0
    issued_result: float = 4.0
    depthwise_loads: float = 2.0
    depthwise_product: float = 3.0
    depthwise_tap: float = 10.0
    depthwise_wait: float = 60.0
    issued_start: float = 100.0
    cached_row: float = 4.0
    cached_vector: float = 4.0
    local_load: float = 2.5
    copy: float = 8.0
    fetched_word: float = 0.12
    store: float = 2.0
    wait: float = 500.0
    stage_wait: float = 600.0
    part: float = 30.0
    start: float = 1000.0
    spare_registers: float = 24.0
    overlap: float = 2.0


def cycles(problem: Problem, schedule: Direct | Staged, limits: Limits, costs: Costs = Costs()) -> float:
    tile, helpers, dot = schedule.tile, schedule.helpers or 1, schedule.tile.dot
    is_tensor, seats = dot.team != (1, 1), tile.items * helpers
    groups = problem.batches * math.ceil(problem.rows / tile.height) * math.ceil(problem.columns / tile.width)
    sums, vectors = tile.rows * tile.vectors * dot.lanes, tile.vectors * dot.words
    words = math.ceil(problem.depth / dot.group)
    pieces: float = max(dot.words * dot.group // problem.unit, 1)
    row_issue = pieces * (costs.issued_load + costs.issued_tap * (problem.taps > 1))
    if problem.depthwise_taps:
        numbers = dot.words * dot.group
        pieces *= problem.depthwise_taps * costs.depthwise_loads
        row_issue = problem.depthwise_taps * (numbers * costs.depthwise_product + costs.depthwise_tap)
    issue = sums * (costs.tensor_step / 2 if is_tensor else dot.words)

    # For each step of one warp
    if isinstance(schedule, Staged):
        stages = math.ceil(words / schedule.depth)
        steps = stages * schedule.steps
        lefts, rights = (math.ceil(size * schedule.depth / VECTOR / seats) for size in (tile.height, tile.width))
        issue += tile.rows + vectors + (lefts * (row_issue + 2) + rights * (costs.issued_load + 2)) / schedule.steps
        loading = (tile.rows + vectors) * (4 if is_tensor else costs.local_load)
        loading += (lefts * (1 + pieces) / 2 + rights) * costs.copy / schedule.steps
        waiting = stages * (costs.stage_wait + lefts * problem.depthwise_taps * costs.depthwise_wait)
        held, local = tile.rows + dot.words + lefts + rights, 32 * schedule.stage_vectors
    else:
        steps = math.ceil(words / (helpers * dot.words * dot.team[1]))
        issue += tile.rows * row_issue + vectors * costs.issued_load
        loading = tile.rows * pieces * costs.cached_row + vectors * costs.cached_vector
        waiting = math.ceil(steps / schedule.unroll) * costs.wait
        waiting += steps * tile.rows * problem.depthwise_taps * costs.depthwise_wait
        held, local = (tile.rows + vectors) * min(schedule.unroll, steps), 16 * 1024 * (helpers > 1)

    registers = min(sums + VECTOR * held + costs.spare_registers, 255)
    resident = max(min(_REGISTERS // (registers * seats), _LOCAL_BYTES // max(local, 1), 2048 // seats, 32), 1)
    each = math.ceil(groups / max(limits.compute_units, 1))
    warps, parts = each * math.ceil(seats / _WARP), sums / VECTOR * (helpers > 1)
    own_issue = steps * issue + sums * costs.issued_result / helpers + parts * 8 + costs.issued_start
    bounds = (
        math.ceil(warps / 4) * own_issue,
        warps * (steps * loading + parts * 8 + sums / helpers * costs.store * max(1, 2 / (tile.across * dot.team[1]))),
        each * (tile.height + tile.width) * words * costs.fetched_word,
        math.ceil(each / resident) * (costs.start + waiting + own_issue + (parts + helpers - 1) * costs.part),
    )
    return float(sum(bound**costs.overlap for bound in bounds) ** (1 / costs.overlap))


def launch_cycles(traffic: int, limits: Limits) -> float:
    """Of one more launch that only moves so many bytes."""
    return _LAUNCH + traffic / (_BYTES_PER_CYCLE * max(limits.compute_units, 1))


def winograd_cycles(middle: Problem, schedule: Direct | Staged, limits: Limits) -> float:
    """With the launches before and after, and the fetching of weights that are several times as large."""
    operands = (
        4 * middle.batches * (1.5 * middle.rows * (middle.depth + middle.columns) + middle.depth * middle.columns)
    )
    return cycles(middle, schedule, limits) + _LAUNCH + launch_cycles(int(operands), limits)
