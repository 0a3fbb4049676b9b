"""The template for 3x3 float convolutions of stride 1, by a minimal filter along each axis, in three launches.

The result is cut into square patches. The first launch turns the input under them into `[points][patches][channels]`.
The second is a matrix product for each point, and the third turns its `[points][patches][columns]` into results.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ulna import dims
from ulna.backends.gpu_acc import elements
from ulna.backends.gpu_acc.elements import Epilogue, Lanes, Point, is_aligned
from ulna.backends.gpu_acc.schedules import Schedule, Workshop
from ulna.backends.gpu_acc.source import Index, Routine, Source
from ulna.backends.minimal_filters import FOUR_RESULTS, TWO_RESULTS, MinimalFilter, suitable_weights
from ulna.dims import Shape
from ulna.fusion.affine import row_major
from ulna.fusion.kernels import Buffer, Kernel, Product, View, constant_buffer, load, product_leaf
from ulna.ir import ops
from ulna.scalar.dtypes import FLOAT32, FLOAT64, Array

_FILTERS = {each.results: each for each in (FOUR_RESULTS, TWO_RESULTS)}
_LEAST_CHANNELS = 16
_CACHED_WEIGHTS = 512
"""Filters that are transformed at a time. Their float64 taps and points, 180 KB at most, then stay in cache."""


def patch_sides(product: Product) -> list[int]:
    """Empty if the template does not apply."""
    weights = suitable_weights(product)
    if weights is None or weights.dtype.kind != "f":
        return []
    return list(_FILTERS) if min(weights.shape[2:]) >= _LEAST_CHANNELS and np.isfinite(weights).all() else []


def patches_of(kernel: Kernel, side: int) -> Shape:
    images, height, width, _ = kernel.shape
    return images, dims.ceil_div(height, side), dims.ceil_div(width, side)


@dataclass(frozen=True)
class Winograd:
    side: int
    middle: Schedule

    def routines(self, shop: Workshop, *kernels: Kernel) -> list[Routine]:
        (kernel,) = kernels
        product, filter_ = kernel.product, _FILTERS[self.side]
        assert product is not None
        weights = product.right.array
        assert weights is not None
        points, count = filter_.points**2, dims.product(patches_of(kernel, self.side))
        rows, sums = (_new_view(points, count, size) for size in weights.shape[2:])
        matrices = shop.packed((product.right, filter_), lambda: _transformed(weights, filter_))
        middle = Kernel(sums, product_leaf(FLOAT32), kernel.sources, Product(ops.MatMul(), rows, matrices))
        return [
            self._of_inputs(Source(shop.limits, rows.buffer), kernel, product, rows),
            *self.middle.routines(shop, middle),
            self._to_results(Source(shop.limits, kernel.target.buffer), kernel, sums),
        ]

    def _begin(self, code: Source, kernel: Kernel, view: View, *starts: dims.Dim) -> tuple[list[Index], Point]:
        """An item is a few channels of a patch. Gives the patch's first result, and the item's place in any point."""
        count = view.shape[-1]
        lanes = next(n for n in (4, 2, 1) if n * self.side <= 8 and is_aligned(n, [count, *starts]))
        item, _ = code.begin(view.shape[1] * (count // lanes))
        patch, vector = (code.named(each) for each in code.unravel(item, [view.shape[1], count // lanes]))
        image, down, across = (code.named(each) for each in code.unravel(patch, patches_of(kernel, self.side)))
        return [image, down * self.side, across * self.side], Point([patch, vector * lanes], lanes)

    def _of_inputs(self, code: Source, kernel: Kernel, product: Product, rows: View) -> Routine:
        assert isinstance(product.op, ops.Conv)
        filter_, source, before = _FILTERS[self.side], product.left, product.op.window.before
        (image, top, left), point = self._begin(code, kernel, rows, source.address.offset, *source.address.strides[:-1])
        pixels = []
        for y, x in itertools.product(range(filter_.points), repeat=2):
            place = [image, top + code.size(y - before[0]), left + code.size(x - before[1]), point.coordinates[-1]]
            pixels.append(elements.load_padded(code, source, place, point.lanes))
        for number, values in enumerate(_along_both_axes(code, filter_.of_inputs, pixels, filter_.points)):
            elements.store(code, values, rows, Point([number, *point.coordinates], point.lanes))
        return code.routine(f"winograd's inputs {list(source.shape)}", Kernel(rows, load(source), kernel.sources))

    def _to_results(self, code: Source, kernel: Kernel, sums: View) -> Routine:
        filter_, epilogue, (_, height, width, _) = _FILTERS[self.side], Epilogue(code, kernel), kernel.shape
        (image, top, left), point = self._begin(code, kernel, sums)
        places = (Point([number, *point.coordinates], point.lanes) for number in range(filter_.points**2))
        products = [elements.evaluate(code, load(sums), each) for each in places]
        for number, values in enumerate(_along_both_axes(code, filter_.to_results, products, filter_.points)):
            y, x = top + number // self.side, left + number % self.side
            with code.when(
                *(f"{at} < {code.size(size)}" for at, size in ((y, height), (x, width)) if size % self.side)
            ):
                epilogue.finish(values, (image * code.size(height) + y) * code.size(width) + x, point.coordinates[-1])
        return code.routine(f"winograd's results {list(kernel.shape)}", replace(kernel, product=None))

    def __repr__(self) -> str:
        return f"winograd {self.side}x{self.side}, {self.middle}"


def _new_view(*shape: dims.Dim) -> View:
    return View(Buffer(FLOAT32, dims.product(shape)), shape, row_major(shape))


def _transformed(weights: Array, filter_: MinimalFilter) -> View:
    factors, taps = filter_.tap_matrix(), weights.reshape(9, -1)
    matrices = np.empty((len(factors), taps.shape[1]), FLOAT32)
    for start in range(0, taps.shape[1], _CACHED_WEIGHTS):
        stretch = slice(start, start + _CACHED_WEIGHTS)
        matrices[:, stretch] = factors @ taps[:, stretch].astype(FLOAT64)
    shape = (len(matrices), *weights.shape[2:])
    return View(constant_buffer(matrices.reshape(shape)), shape, row_major(shape))


def _along_both_axes(
    code: Source, transform: Callable[..., list[Lanes]], square: Sequence[Lanes], side: int
) -> list[Lanes]:
    along = partial(transform, partial(_weighted, code))
    columns = [along(square[x::side]) for x in range(side)]
    return [each for row in zip(*columns, strict=True) for each in along(row)]


def _weighted(code: Source, terms: Iterable[tuple[float, Lanes]]) -> Lanes:
    (factor, totals), *rest = sorted(terms, key=lambda term: term[0] != 1)
    totals = [each if factor == 1 else f"{each} * {float(factor).hex()}f" for each in totals]
    for factor, values in rest:
        totals = [f"fma({x}, {float(factor).hex()}f, {total})" for x, total in zip(values, totals, strict=True)]
    return [code.let("float", each) for each in totals]
