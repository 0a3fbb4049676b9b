"""The template for 3x3 float convolutions of stride 1, by a minimal filter along each axis, in three launches.

The result is cut into square patches. The first launch turns the input under them into `[points][patches][channels]`.
The second is a matrix product for each point, and the third turns its `[points][patches][columns]` into results.
It then computes again, from the input and the original weights, any that the transforms may have spoiled.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

from ulna.backends.gpu_acc.codegen import elements
from ulna.backends.gpu_acc.codegen.elements import Epilogue, Lanes, Point, is_aligned
from ulna.backends.gpu_acc.codegen.source import Index, KernelBuilder, Routine, all_of
from ulna.backends.gpu_acc.codegen.teams import Team
from ulna.backends.gpu_acc.templates.schedules import BuildContext, Schedule
from ulna.backends.minimal_filters import (
    FOUR_RESULTS,
    LEAST_SHARE,
    MIXED_POINT,
    TWO_RESULTS,
    MinimalFilter,
    keeps_accuracy,
    patches_of,
    suitable_weights,
)
from ulna.compiler.fusion.affine import row_major
from ulna.compiler.fusion.kernels import Buffer, Kernel, Product, View, constant_buffer, load, product_leaf
from ulna.ir import dims, ops
from ulna.ir.labels import label
from ulna.ir.scalar.dtypes import FLOAT32, Array

_FILTERS = {each.results: each for each in (FOUR_RESULTS, TWO_RESULTS)}
_LEAST_CHANNELS = 16
_JUDGED_COLUMNS = 32
"""A pixel's accuracy is judged by this many columns. Among a few, all may be small by chance."""


def patch_sides(product: Product) -> list[int]:
    """List the sides that a patch may have: none if the template does not apply."""
    weights = suitable_weights(product)
    if weights is None or weights.dtype.kind != "f":
        return []
    return list(_FILTERS) if min(weights.shape[2:]) >= _LEAST_CHANNELS and keeps_accuracy(weights) else []


@dataclass(frozen=True)
class Winograd:
    side: int
    middle: Schedule

    def routines(self, context: BuildContext, *kernels: Kernel) -> list[Routine]:
        (kernel,) = kernels
        product, filter_ = kernel.product, _FILTERS[self.side]
        assert product is not None
        weights = product.right.array
        assert weights is not None
        points, count = filter_.points**2, dims.product(patches_of(product, self.side))
        rows, sums = (_new_view(points, count, size) for size in weights.shape[2:])
        matrices = context.packed((product.right, filter_), lambda: _transformed(weights, filter_))
        middle = Kernel(sums, product_leaf(FLOAT32), kernel.sources, Product(ops.MatMul(), rows, matrices))
        return [
            self._of_inputs(KernelBuilder(context.limits, rows.buffer), kernel, product, rows),
            *self.middle.routines(context, middle),
            self._to_results(KernelBuilder(context.limits, kernel.target.buffer), kernel, product, sums),
        ]

    def _lanes(self, *terms: dims.Dim) -> int:
        """Chooses how many channels of a patch a work-item takes."""
        return next(n for n in (4, 2, 1) if n * self.side <= 8 and is_aligned(n, terms))

    def _corner(self, code: KernelBuilder, product: Product, patch: Index) -> list[Index]:
        """Finds the image, row and column of a patch's first result."""
        image, down, across = (code.named(each) for each in code.unravel(patch, patches_of(product, self.side)))
        return [image, down * self.side, across * self.side]

    def _of_inputs(self, code: KernelBuilder, kernel: Kernel, product: Product, rows: View) -> Routine:
        assert isinstance(product.op, ops.Conv)
        filter_, source, before = _FILTERS[self.side], product.left, product.op.window.before
        _, patches, channels = rows.shape
        lanes = self._lanes(channels, source.address.offset, *source.address.strides[:-1])
        item, _ = code.begin(patches * (channels // lanes))
        patch, vector = (code.named(each) for each in code.unravel(item, [patches, channels // lanes]))
        (image, top, left), point = self._corner(code, product, patch), Point([patch, vector * lanes], lanes)
        pixels = []
        for y, x in itertools.product(range(filter_.points), repeat=2):
            place = [image, top + code.size(y - before[0]), left + code.size(x - before[1]), point.coordinates[-1]]
            pixels.append(elements.load_padded(code, source, place, point.lanes))
        for number, values in enumerate(_along_both_axes(code, filter_.of_inputs, pixels, filter_.points)):
            elements.store(code, values, rows, Point([number, *point.coordinates], point.lanes))
        return code.routine(label("winograd's inputs {}", source.shape), Kernel(rows, load(source), kernel.sources))

    def _to_results(self, code: KernelBuilder, kernel: Kernel, product: Product, sums: View) -> Routine:
        filter_, epilogue, (_, height, width, _) = _FILTERS[self.side], Epilogue(code, kernel), kernel.shape
        _, patches, columns = sums.shape
        assert isinstance(columns, int)
        lanes, ends = self._lanes(columns), (0, MIXED_POINT, filter_.points - 1)
        team = Team(code, patches, columns // lanes, _JUDGED_COLUMNS // lanes)
        image, top, left = self._corner(code, product, team.row)

        def locate(pixel: Index) -> tuple[Index, Index, str]:
            y, x = top + pixel // self.side, left + pixel % self.side
            bounds = (f"{at} < {code.size(size)}" for at, size in ((y, height), (x, width)) if size % self.side)
            return y, x, all_of(*bounds)

        def finish(values: Lanes, y: Index, x: Index, column: Index) -> None:
            epilogue.finish(values, (image * code.size(height) + y) * code.size(width) + x, column)

        *sizes, mixed_size = (code.let("uint", 0) for _ in range(self.side**2 + 1))
        with team.own_vectors() as (vector, may_store):
            places = (Point([number, team.row, vector * lanes], lanes) for number in range(filter_.points**2))
            products = [elements.evaluate(code, load(sums), each) for each in places]
            for down, across in itertools.product(ends, ends):
                if MIXED_POINT in (down, across):
                    _raise_to(code, mixed_size, products[down * filter_.points + across])
            for pixel, values in enumerate(_along_both_axes(code, filter_.to_results, products, filter_.points)):
                _raise_to(code, sizes[pixel], values)
                y, x, is_inside = locate(pixel)
                with code.when(may_store, is_inside):
                    finish(values, y, x, vector * lanes)
        spoiled = _spoiled_pixels(code, team, sizes, mixed_size)
        with (
            code.when(spoiled),
            code.loop(0, len(sizes), unroll=1) as number,
            team.own_vectors() as (vector, may_store),
        ):
            y, x, is_inside = locate(number)
            with code.when(f"{spoiled} >> {number} & 1", may_store, is_inside):
                finish(_plain_sums(code, product, [image, y, x, vector * lanes], lanes), y, x, vector * lanes)
        return code.routine(label("winograd's results {}", kernel.shape), replace(kernel, product=None))

    def __repr__(self) -> str:
        return f"winograd {self.side}x{self.side}, {self.middle}"


def _new_view(*shape: dims.Dim) -> View:
    return View(Buffer(FLOAT32, dims.product(shape)), shape, row_major(shape))


def _transformed(weights: Array, filter_: MinimalFilter) -> View:
    matrices = filter_.of_weights(weights, FLOAT32)
    return View(constant_buffer(matrices), matrices.shape, row_major(matrices.shape))


def _raise_to(code: KernelBuilder, size: str, values: Lanes) -> None:
    """Keeps the largest magnitude, as its bits. Those are in the floats' order, with NaN above infinity."""
    for each in values:
        code.do(f"{size} = max({size}, as_uint(fabs({each})));")


def _spoiled_pixels(code: KernelBuilder, team: Team, sizes: Sequence[str], mixed_size: str) -> str:
    """Gives a bit for each pixel of a patch, which is set if all the team's columns are too small beside their peak."""
    larger = "max({}, {})".format
    peak = code.let("float", f"as_float({reduce(larger, team.gathered(reduce(larger, sizes, mixed_size)))})")
    least = code.let("float", f"isfinite({peak}) ? {peak} * {LEAST_SHARE.hex()}f : NAN")
    own = " | ".join(f"(as_float({size}) >= {least} ? 0u : {1 << pixel}u)" for pixel, size in enumerate(sizes))
    return code.let("uint", " & ".join(team.gathered(own)))


def _plain_sums(code: KernelBuilder, product: Product, place: Sequence[Index], lanes: int) -> Lanes:
    """Computes a few columns of one pixel from its own window."""
    assert isinstance(product.op, ops.Conv)
    (image, y, x, column), before, weights = place, product.op.window.before, product.right
    totals = [code.let("float", 0) for _ in range(lanes)]
    with code.loop(0, 9, unroll=1) as tap, code.loop(0, code.size(weights.shape[2]), unroll=8) as channel:
        down, across = code.unravel(tap, [3, 3])
        pixel = [image, y + down + code.size(-before[0]), x + across + code.size(-before[1]), channel]
        (value,) = elements.load_padded(code, product.left, pixel, 1)
        factors = elements.evaluate(code, load(weights), Point([down, across, channel, column], lanes))
        factors = elements.widened(code, factors, weights.buffer.dtype)
        code.assign(totals, [f"MAD({value}, {each}, {total})" for each, total in zip(factors, totals, strict=True)])
    return totals


def _along_both_axes(
    code: KernelBuilder, transform: Callable[..., list[Lanes]], square: Sequence[Lanes], side: int
) -> list[Lanes]:
    along = partial(transform, partial(_weighted, code))
    columns = [along(square[x::side]) for x in range(side)]
    return [each for row in zip(*columns, strict=True) for each in along(row)]


def _weighted(code: KernelBuilder, terms: Iterable[tuple[float, Lanes]]) -> Lanes:
    (factor, totals), *rest = sorted(terms, key=lambda term: term[0] != 1)
    totals = [each if factor == 1 else f"{each} * {float(factor).hex()}f" for each in totals]
    for factor, values in rest:
        totals = [f"MAD({x}, {float(factor).hex()}f, {total})" for x, total in zip(values, totals, strict=True)]
    return [code.let("float", each) for each in totals]
