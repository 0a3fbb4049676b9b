"""The schedules that suit a matrix product on a device."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ulna import dims
from ulna.backends.gpu_acc.device import Limits
from ulna.backends.gpu_acc.dots import VECTOR, Dot, dots_for
from ulna.backends.gpu_acc.estimates import Problem, cycles
from ulna.backends.gpu_acc.gemm import Direct, Staged
from ulna.backends.gpu_acc.launches import power_of_two
from ulna.backends.gpu_acc.rows import unit_of
from ulna.backends.gpu_acc.schedules import Schedule, Workshop
from ulna.backends.gpu_acc.source import Routine
from ulna.backends.gpu_acc.sums import Tile
from ulna.dims import Dim
from ulna.fusion.kernels import Kernel
from ulna.fusion.products import as_matrices
from ulna.ir import ops
from ulna.memory import typical

_OFFERED = 32
_OF_A_KIND = 3
"""The estimate is fitted to one GPU, so the tuner is offered the best few of each template and register tile."""

_SMALL_GROUP = 64


@dataclass(frozen=True)
class BySize:
    """For dynamic sizes: both are built, and `large` runs when it has a group for every compute unit."""

    small: Direct
    large: Direct | Staged

    def routines(self, shop: Workshop, *kernels: Kernel) -> list[Routine]:
        (small,), (large,) = (each.routines(shop, *kernels) for each in (self.small, self.large))
        is_large = dims.clamp(large.grid.items // (large.grid.width * shop.limits.compute_units), 0, 1)
        return [small.only_if(1 - is_large), large.only_if(is_large)]


def schedules(kernel: Kernel, limits: Limits) -> list[Schedule]:
    product = kernel.product
    assert product is not None
    matrices, row_shape = as_matrices(product, kernel.shape)
    sizes: list[Dim] = [dims.product(matrices.shape[:-2]), dims.product(row_shape), *matrices.shape[-2:]]
    taps = dims.product(product.op.window.size) if isinstance(product.op, ops.Conv) else 1
    problem = Problem(*(max(typical(each), 1) for each in (*sizes, taps, unit_of(product))))
    dots, is_static = tuple(dots_for(product, limits)), all(isinstance(each, int) for each in sizes)
    if not limits.has_local_memory:
        return list(dict.fromkeys([_frugal(problem, dots[0], limits), *_ranked(problem, dots, limits)]))
    if is_static:
        return [*_ranked(problem, dots, limits)]
    few = problem._replace(rows=min(problem.rows, 64), batches=min(problem.batches, 8))
    many = problem if isinstance(sizes[1], int) else problem._replace(rows=max(problem.rows, 64 * limits.compute_units))
    smalls = list(dict.fromkeys(_adaptive(few, dots[0], limits)))
    larges = [each for each in _ranked(many, dots, limits) if each.helpers == 1] or smalls
    return [*(BySize(smalls[0], each) for each in larges), *(BySize(each, larges[0]) for each in smalls[1:])]


def _frugal(problem: Problem, dot: Dot, limits: Limits) -> Direct:
    """No local memory, and few enough registers for Mali to keep all its threads."""
    rows, most = min(4, problem.rows), min(_SMALL_GROUP, limits.largest_group, limits.axis_sizes[0])
    across = min(_widths(dims.bounds(dims.ceil_div(problem.columns, VECTOR))[0])[0], most)
    return Direct(Tile(dot, rows, 1, min(most // across, -(-problem.rows // rows)), across))


def _adaptive(problem: Problem, dot: Dot, limits: Limits) -> Iterator[Direct]:
    has_room = 4 * dot.lanes * limits.largest_group <= limits.local_bytes
    for rows in (4, 2) if dot.team == (1, 1) else (2, 4):
        across = min(8 // dot.team[1] ** 2 or 1, power_of_two(-(-problem.columns // dot.lanes)), *limits.axis_sizes[:1])
        tile = Tile(dot, min(rows, max(problem.rows, 1 + (dot.team[0] > 1))), 1, 1, min(across, limits.largest_group))
        yield Direct(tile, None if has_room else 1, unroll=2)


@functools.lru_cache(256)
def _ranked(problem: Problem, dots: tuple[Dot, ...], limits: Limits) -> tuple[Direct | Staged, ...]:
    fitting = (each for dot in dots for each in candidates(problem, dot, limits))
    kinds: Counter[object] = Counter()
    ranked = []
    for each in sorted(fitting, key=lambda each: cycles(problem, each, limits)):
        kind = type(each), replace(each.tile, down=0, across=0)
        kinds[kind] += 1
        if kinds[kind] <= _OF_A_KIND:
            ranked.append(each)
    return tuple(ranked[:_OFFERED]) or (_frugal(problem, dots[-1], limits),)


def candidates(problem: Problem, dot: Dot, limits: Limits) -> Iterator[Direct | Staged]:
    """All that fit the device, and that leave most of their work-items something to do."""
    steps = -(-problem.depth // (dot.group * dot.words * dot.team[1]))
    for tile, helpers in itertools.product(_tiles(problem, dot), (1, 2, 4, 8, 16, 32)):
        seats = tile.items * helpers
        fits = seats <= limits.largest_group and tile.items <= limits.axis_sizes[0] and helpers <= limits.axis_sizes[1]
        if not fits or seats < min(_SMALL_GROUP, problem.rows * problem.columns // 64) or helpers > steps:
            continue
        if helpers == 1 or 4 * dot.lanes * seats <= limits.local_bytes:
            most = 2 if tile.rows * tile.vectors > 4 else 4
            yield from (Direct(tile, helpers, n) for n in (1, 2, 4) if n <= most and n // 2 * helpers < steps)
        if limits.has_local_memory and dot.words == VECTOR and tile.rows >= 2 and min(tile.height, tile.width) >= 16:
            for each in (Staged(tile, helpers, n) for n in (1, 2, 4) if n // 2 * helpers < steps):
                if each.depth >= 8 and 32 * each.stage_vectors < limits.local_bytes:
                    yield each


def _tiles(problem: Problem, dot: Dot) -> Iterator[Tile]:
    is_team = dot.team != (1, 1)
    shapes = itertools.product((2, 4, 8), (1, 2)) if is_team else [(1, 1), (2, 1), (4, 1), (8, 1), (4, 2), (8, 2)]
    for rows, vectors in shapes:
        tall, wide = (
            -(-problem.rows // (rows * dot.team[0])),
            -(-problem.columns // (vectors * dot.team[1] * dot.lanes)),
        )
        is_too_large = rows * dot.team[0] >= 2 * problem.rows and rows > 1 + is_team
        if is_too_large or (vectors > 1 and problem.columns <= dot.team[1] * dot.lanes):
            continue
        widths = [n for n in (1, 2, 3, 4) if n <= wide] if is_team else _widths(wide)
        for down, across in itertools.product((1, 2, 4, 8, 16, 32, 64), widths):
            if down < 2 * tall:
                yield Tile(dot, rows, vectors, down, across)


def _widths(wide: int) -> list[int]:
    """How many work-items might be side by side, out of `wide`. Eight read one cache line of the right operand."""
    return sorted(
        {min(n, wide) for n in (2, 4, 8, 16)} | {n for n in (6, 12) if wide % n == 0}, key=lambda n: abs(n - 8)
    )
