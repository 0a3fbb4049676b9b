"""The schedules that suit a matrix product on a device."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ulna import dims
from ulna.backends.gpu_acc import winograd
from ulna.backends.gpu_acc.device import Limits
from ulna.backends.gpu_acc.dots import FLOATS, VECTOR, Dot, dots_for
from ulna.backends.gpu_acc.estimates import Problem, cycles, launch_cycles, winograd_cycles
from ulna.backends.gpu_acc.gemm import Direct, Staged
from ulna.backends.gpu_acc.launches import power_of_two
from ulna.backends.gpu_acc.rows import unit_of
from ulna.backends.gpu_acc.schedules import Schedule, Workshop
from ulna.backends.gpu_acc.source import Routine
from ulna.backends.gpu_acc.sums import Tile
from ulna.backends.gpu_acc.winograd import Winograd
from ulna.dims import Dim
from ulna.fusion.kernels import Kernel
from ulna.fusion.products import as_matrices
from ulna.ir import ops
from ulna.memory import typical

_OFFERED = 32
_OF_A_KIND = 3
"""The estimate is fitted to one GPU, so the tuner is offered the best few of each template and register tile."""

_WORTH_TRYING = 2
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
    assert kernel.product is not None
    problem, dots = _problem_of(kernel), tuple(dots_for(kernel.product, limits))
    offers = _offers(problem, dots, limits, _sizes_of(kernel))
    options = [(cycles(problem, _ranked(problem, dots, limits)[0], limits), offers)]
    for side in winograd.patch_sides(kernel.product) if dots[0].team == (1, 1) else ():
        sizes = [(side + 2) ** 2, dims.product(winograd.patches_of(kernel, side)), problem.depth // 9, problem.columns]
        middle = Problem(*(max(typical(each), 1) for each in (*sizes, 1, math.gcd(problem.depth // 9, VECTOR))))
        cost = winograd_cycles(middle, _ranked(middle, (FLOATS,), limits)[0], limits)
        options.append((cost, [Winograd(side, each) for each in _offers(middle, (FLOATS,), limits, sizes)]))
    # A dynamic size may turn out to be small, where Winograd's method loses.
    is_static = all(isinstance(each, int) for each in kernel.shape)
    return _taking_turns(sorted(options, key=lambda option: option[0]) if is_static else options)


def pair_schedules(first: Kernel, second: Kernel, limits: Limits) -> list[Schedule | None]:
    """For a depthwise and a pointwise convolution. None stands for a launch each."""
    assert first.product is not None and second.product is not None
    apart, dots = _problem_of(second), tuple(dots_for(second.product, limits))
    problem = apart._replace(depthwise_taps=typical(first.product.depth))
    if not all(isinstance(each, int) for each in second.shape):
        return [None]
    fused = _ranked(problem, dots, limits)
    cost = cycles(apart, _ranked(apart, dots, limits)[0], limits) + launch_cycles(typical(first.bytes), limits)
    return (
        [*fused[:1], None, *fused[1:]]
        if limits.has_local_memory and cycles(problem, fused[0], limits) < cost
        else [None, *fused]
    )


def _taking_turns(options: Sequence[tuple[float, Sequence[Schedule]]]) -> list[Schedule]:
    """One from each list in turn, leaving out the lists that cost far more than the first."""
    lists = [offers for cost, offers in options if cost <= _WORTH_TRYING * options[0][0]]
    return [each for turn in itertools.zip_longest(*lists) for each in turn if each is not None][:_OFFERED]


def _sizes_of(kernel: Kernel) -> list[Dim]:
    """Batches, rows, depth and columns."""
    assert kernel.product is not None
    matrices, row_shape = as_matrices(kernel.product, kernel.shape)
    return [dims.product(matrices.shape[:-2]), dims.product(row_shape), *matrices.shape[-2:]]


def _problem_of(kernel: Kernel) -> Problem:
    product = kernel.product
    assert product is not None
    taps = math.prod(product.op.window.size) if isinstance(product.op, ops.Conv) else 1
    return Problem(*(max(typical(each), 1) for each in (*_sizes_of(kernel), taps, unit_of(product))))


def _offers(problem: Problem, dots: tuple[Dot, ...], limits: Limits, sizes: Sequence[Dim]) -> list[Schedule]:
    if not limits.has_local_memory:
        return list(dict.fromkeys([_frugal(problem, dots[0], limits), *_ranked(problem, dots, limits)]))
    if all(isinstance(each, int) for each in sizes):
        return [*_ranked(problem, dots, limits)]
    few = problem._replace(rows=min(problem.rows, 64), batches=min(problem.batches, 8))
    many = problem if isinstance(sizes[1], int) else problem._replace(rows=max(problem.rows, 64 * limits.compute_units))
    smalls = list(dict.fromkeys(_adaptive(few, dots[0], limits)))
    larges = [each for each in _ranked(many, dots, limits) if each.helpers == 1] or [replace(smalls[0], helpers=1)]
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
