"""The pipelined schedules that suit a matrix product, and how long each should take."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from ulna.backends.gpu_acc.codegen.dots import FLOATS, TENSOR_HALVES, Dot
from ulna.backends.gpu_acc.opencl import tensor_cores
from ulna.backends.gpu_acc.opencl.device import DeviceLimits
from ulna.backends.gpu_acc.templates.matmul.estimates import Problem
from ulna.backends.gpu_acc.templates.matmul.pipelined import Pipelined
from ulna.backends.gpu_acc.templates.matmul.sums import Tile


class _Costs(NamedTuple):
    """In the cycles of `estimates`. For each 16 words of depth, a compute unit waits once, and works on each group."""

    waiting: float
    working: float
    finishing: float


_FITTED = {
    Pipelined(Tile(TENSOR_HALVES, 8, 2, 2, 2), 1, 1, 4): _Costs(320, 680, 2150),
    Pipelined(Tile(TENSOR_HALVES, 4, 3, 4, 1), 1, 1, 4, reads_ahead=True): _Costs(90, 600, 1650),
    Pipelined(Tile(TENSOR_HALVES, 4, 2, 4, 1), 1, 1, 4): _Costs(330, 360, 870),
    Pipelined(Tile(TENSOR_HALVES, 4, 1, 2, 3), 1, 2, 3, reads_ahead=True): _Costs(40, 330, 1320),
    Pipelined(Tile(FLOATS, 8, 1, 8, 16), 1, 4, 3): _Costs(290, 580, 570),
    Pipelined(Tile(FLOATS, 4, 1, 8, 16), 1, 4, 3): _Costs(220, 350, 230),
}
"""On an H100. Bytes are taken to cost as much for each word as halves."""


def estimated(problem: Problem, dot: Dot, limits: DeviceLimits) -> dict[Pipelined, float]:
    """Return the cycles of each schedule that the device can run.

    None has padding to copy: those copies pass the first-level cache by, and all would queue for one run of zeros.
    """
    if not tensor_cores.has_tensor_cores(limits) or problem.taps > 1 or not (dot is FLOATS or dot.is_shared):
        return {}
    found = {}
    for fitted, costs in _FITTED.items():
        each = replace(fitted, tile=replace(fitted.tile, dot=dot))
        fits = each.local_bytes <= tensor_cores.local_room(limits) and each.tile.items <= limits.largest_group
        if fits and fitted.tile.dot.is_shared == dot.is_shared and problem.depth % (dot.group * each.depth) == 0:
            found[each] = _cycles(problem, each, costs, limits)
    return found


def _cycles(problem: Problem, schedule: Pipelined, costs: _Costs, limits: DeviceLimits) -> float:
    tile = schedule.tile
    groups = problem.batches * math.ceil(problem.rows / tile.height) * math.ceil(problem.columns / tile.width)
    own = math.ceil(groups / max(limits.compute_units, 1))
    return problem.depth / (16 * tile.dot.group) * (costs.waiting + own * costs.working) + own * costs.finishing
