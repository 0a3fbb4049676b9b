"""The template for 3x3 convolutions of stride 1, by a minimal filter along each axis.

The result is cut into square patches. The input under a patch becomes one row of channels for each of the filter's
points, and each point is then a matrix product of its own. A task is a block of patches by a block of panels. It
holds its rows as `[points][patches][channels]`, and the sums for one panel as `[patches][points][columns]`. The
weights are `[panels][points]` of what `panels` describes, so that they stream in order.

Float results that the transforms may have spoiled are computed again, from the original weights, before the epilogue.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce

import numpy as np

from ulna.backends.cpu_acc.codegen.arithmetic import storage_of
from ulna.backends.cpu_acc.codegen.epilogue import Epilogue
from ulna.backends.cpu_acc.codegen.frame import CACHE_LINE, Frame, Routine, Template, is_remote
from ulna.backends.cpu_acc.target.dots import PAIRED_LIMIT
from ulna.backends.cpu_acc.target.isa import Isa
from ulna.backends.cpu_acc.templates.matmul import panels, tile_choice, tiles
from ulna.backends.cpu_acc.templates.matmul.blocking import Blocks
from ulna.backends.cpu_acc.templates.matmul.operands import converted
from ulna.backends.cpu_acc.templates.matmul.rows import ready_rows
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
from ulna.compiler.fusion.kernels import Kernel, Product, constant_buffer
from ulna.ir import dims, ops
from ulna.ir.labels import label
from ulna.ir.scalar.dtypes import FLOAT32, INT8, INT32, INT64, Array
from ulna.native.aligned import aligned_zeros
from ulna.native.ir_builder import Index, Value

_BLOCK_SHARE = 3 / 8
"""Of the second-level cache, for a block's rows."""

_BLOCK_ROWS = (18, 48)
"""Enough patches to pay for streaming the weights, and not so many that their sums leave the cache."""

_FETCH_COST = 10
_TRANSFORM_COST = 8
"""In multiply-adds: fetching a weight from memory, and transforming an element. Estimated from Zen 1's rates."""

_LEAST_GAIN = 1.15
_LARGE_PLANE = 32 * 32


def best_filter(isa: Isa, product: Product) -> MinimalFilter | None:
    """Choose a minimal filter, or return None if the template does not apply or the plain product would be as fast."""
    weights = suitable_weights(product)
    if weights is None:
        return None
    channels, columns = map(int, weights.shape[-2:])
    if weights.dtype == FLOAT32:
        filters = [TWO_RESULTS, FOUR_RESULTS] if channels >= isa.lanes and not isa.bfloat_dot else []
    else:
        filters = [TWO_RESULTS] if channels % (2 * isa.lanes) == 0 and _suits_integers(isa, weights) else []

    def cost(points: int, count: int, transform: int) -> float:
        return points * (channels * columns * max(count + 2, _FETCH_COST) + count * (channels + columns) * transform)

    costs = {each: cost(each.points**2, _likely_patches(product, each.results), _TRANSFORM_COST) for each in filters}
    best = min(costs, key=costs.__getitem__, default=None)
    if best is None or costs[best] * _LEAST_GAIN >= cost(9, _likely_patches(product, 1), 0):
        return None
    return best if weights.dtype != FLOAT32 or keeps_accuracy(weights) else None


def _suits_integers(isa: Isa, weights: Array) -> bool:
    """Tell whether integer weights gain by the method, and stay exact.

    A dot of bytes is faster. Otherwise nine taps together must fit a dot, and four times any sum must fit int32.
    """
    if tile_choice.choose_byte_dot(isa, weights, 1) or (isa.tiled_dot and weights.dtype == INT8):
        return False
    sizes = np.abs(weights, dtype=INT32)
    return bool(9 * int(sizes.max()) < PAIRED_LIMIT and 4 * 255 * sizes.sum(axis=(0, 1, 2), dtype=INT64).max() < 2**31)


def _likely_patches(product: Product, side: int) -> int:
    """Estimate the patches of one image. A picture of dynamic size is taken to be large."""
    _, down, across = patches_of(product, side)
    plane = down * across
    return plane if isinstance(plane, int) else _LARGE_PLANE // side**2


def winograd_template(code: Frame, kernel: Kernel, product: Product, filter_: MinimalFilter) -> Template:
    code.keep_as_written()
    winograd = _Winograd(code, kernel, product, filter_)
    return Template((filter_, winograd.epilogue.kernel, winograd.packed, winograd.zeros), winograd.routine)


class _Winograd:
    def __init__(self, code: Frame, kernel: Kernel, product: Product, filter_: MinimalFilter) -> None:
        weights = product.right.array
        assert isinstance(product.op, ops.Conv) and weights is not None
        self.code, self.product, self.filter, self.window = code, product, filter_, product.op.window
        self.channels, self.columns = weights.shape[-2:]
        self.points, self.patches = filter_.points**2, patches_of(product, filter_.results)
        self.count = dims.product(self.patches)
        self.is_float = weights.dtype == FLOAT32
        dot = code.isa.float_dot if self.is_float else code.isa.paired_dot or code.isa.word_dot
        self.steps, self.word = self.channels // dot.group, storage_of(dot.total)
        columns = tile_choice.columns_for(code.isa, self.count, self.columns, weights)
        self.tile = tile_choice.choose_tile(code.isa, dot, self.count, columns, is_long=True)
        self.panels = -(-self.columns // self.tile.columns)
        self.row_words = self.steps + (CACHE_LINE // 4 if self.steps % 128 == 0 else 0)  # so that rows share no set
        self.packed = constant_buffer(self._pack(weights))
        self.zeros = constant_buffer(np.full(self.channels, product.op.zero_point, product.left.buffer.dtype))
        self.width = min(self.columns, self.tile.columns)
        self.epilogue = Epilogue(code, kernel)

    def _pack(self, weights: Array) -> Array:
        dot = self.tile.dot
        zeros = np.zeros((1, self.columns), dot.total)
        matrices = self.filter.of_weights(weights, dot.right, 1 if self.is_float else 4)
        shape = self.panels, self.points, (1 + self.steps) * self.tile.step_bytes
        packed = aligned_zeros(math.prod(shape)).reshape(shape)
        for point, each in enumerate(matrices):
            packed[:, point] = panels.pack_constant(each[None], zeros, self.tile).reshape(self.panels, -1)
        return packed

    def routine(self) -> Routine:
        code, tile = self.code, self.tile
        fitting = dims.clamp(int(_BLOCK_SHARE * code.isa.caches.second) // (4 * self.points * self.steps), *_BLOCK_ROWS)
        cycles = self.points * self.count * self.panels * tile.vectors * self.steps // 2
        blocks = Blocks(code, tile, self.count, self.columns, code.parts_for(cycles), fitting, staging_cost=4)
        capacity = blocks.capacity // 2 * 2 + 1  # odd, so that the points share no set of the cache
        rows = code.scratch(4 * self.points * capacity * self.row_words)
        sums = code.scratch(capacity * self.points * tile.step_bytes)

        def address(row: Index) -> Value:
            return code.offset(rows, "i32", row * self.row_words)

        block = blocks.of_task(code.task)
        with code.loop(block.first, block.stop) as patch:
            self._transform_input(patch, lambda point: address(point * code.size(capacity) + patch - block.first))
        total = self.points * capacity
        row_at = ready_rows(code, tile.dot, address, 0, code.size(total), total, self.steps)
        for panel, first, stop in block.each_panel(code):
            with code.loop(0, self.points) as point:
                above = point * code.size(capacity) + first - block.first
                self._multiply(panel, point, (first, stop), row_at, above, sums)
            column = code.minimum(panel * tile.columns, max(self.columns - tile.columns, 0))
            with code.loop(first, stop) as patch:
                self._finish(patch, code.offset(sums, self.word, (patch - first) * self.points * tile.columns), column)

        side, sizes = self.filter.results, self.product.label(1, self.count, self.channels, self.columns)
        name = label("winograd {}x{} {} in {}x{}", side, side, sizes, tile.rows, tile.columns)
        return Routine(name, code, blocks.tasks)

    def _transform_input(self, patch: Index, row_of: Callable[[Index], Value]) -> None:
        code, dot, side = self.code, self.tile.dot, self.filter.points
        source, element, width = self.product.left.buffer.dtype, storage_of(dot.left), code.isa.lanes * dot.group
        pixels, half_done = self._pixel_addresses(patch), code.stack(element, self.points * width)
        for channel, _ in code.spans(0, self.channels, self.channels, width):
            with code.loop(0, side) as x:
                addresses = [code.load(pixels, "ptr", y * side + x) for y in range(side)]
                inputs = [code.load(each, storage_of(source), channel, width) for each in addresses]
                inputs = [converted(code, each, self.product, dot) for each in inputs]
                for y, each in enumerate(self.filter.of_inputs(partial(_weighted, code), inputs)):
                    code.store(each, half_done, (y * side + x) * width)
            with code.loop(0, side) as down:
                inputs = [code.load(half_done, element, (down * side + x) * width, width) for x in range(side)]
                for across, each in enumerate(self.filter.of_inputs(partial(_weighted, code), inputs)):
                    code.store(each, row_of(down * side + across), channel)

    def _corner(self, patch: Index) -> tuple[Index, Index, Index]:
        """The image, row and column of the first pixel under a patch."""
        code, side = self.code, self.filter.results
        image, *place = code.unravel(patch, self.patches)
        top, left = (at * side - code.size(n) for at, n in zip(place, self.window.before, strict=True))
        return image, top, left

    def _input_ahead(self, patch: Index, point: Index) -> tiles.Ahead:
        """A point's share of the new pixels under the tile of patches that starts at `patch`."""
        code, view, side, results = self.code, self.product.left, self.filter.points, self.filter.results
        (image, top, left), itemsize = self._corner(patch), view.buffer.dtype.itemsize
        step_bytes = -(-self.tile.rows * results * self.tile.dot.group * itemsize // side)
        at = code.dot([image, top + point // side, left + side - results, 0], view.address.strides, view.address.offset)
        start = at * itemsize + point % side * (step_bytes * self.steps)
        return tiles.Ahead(code.offset(code.address(view.buffer), "i8", start), step_bytes)

    def _pixel_addresses(self, patch: Index) -> Value:
        """Makes a table of the pixels under a patch."""
        code, side = self.code, self.filter.points
        table, (image, top, left) = code.stack("ptr", self.points), self._corner(patch)
        with code.loop(top, top + side) as y:
            for column in range(side):
                code.store(self._pixel(image, y, left + column), table, (y - top) * side + column)
        return table

    def _pixel(self, image: Index, y: Index, x: Index) -> Value:
        """Finds a pixel of the input. All those in the padding are one pixel of zeros."""
        code, view = self.code, self.product.left
        checks = (code.compare("ult", at, code.size(n)) for at, n in zip((y, x), view.shape[1:], strict=False))
        at = code.dot([image, y, x, 0], view.address.strides, view.address.offset)
        pixel = code.offset(code.address(view.buffer), storage_of(view.buffer.dtype), at)
        return code.select(code.binary("and", *checks), pixel, code.address(self.zeros))

    def _multiply(
        self,
        panel: Index,
        point: Index,
        block: tuple[Index, Index],
        row_at: Callable[[Index], tiles.Row],
        above: Index,
        sums: Value,
    ) -> None:
        """Pass tiles down a point's panel. Its rows for these patches have so many `above` them."""
        code, tile, count = self.code, self.tile, block[1] - block[0]
        start = code.offset(
            code.address(self.packed), self.word, (panel * self.points + point) * (1 + self.steps) * tile.columns
        )
        weights = code.offset(start, self.word, tile.columns)
        with code.loop(0, count, tile.rows) as row:
            ahead = [tiles.next_panel(code, tile, weights, self.steps, self.count, row // tile.rows)]
            if is_remote(self.product.left.buffer):
                ahead.append(self._input_ahead(block[1] + row, point))
            for height in tiles.heights(code, tile, tile_choice.shorter_tiles(tile, self.count), count - row):
                initial = [code.load(start, self.word, at, tile.lanes) for at in range(0, tile.columns, tile.lanes)]
                # Rows beyond the block's last hold what an earlier kernel left, which might be slow subnormals.
                left = [row_at(above + (code.minimum(row + i, count - 1) if i else row)) for i in range(height)]
                for i, each in enumerate(tiles.multiply(code, tile, initial, left, weights, self.steps, ahead)):
                    down, vector = divmod(i, tile.vectors)
                    code.store(each, sums, ((row + down) * self.points + point) * tile.columns + vector * tile.lanes)

    def _finish(self, patch: Index, sums: Value, column: Index) -> None:
        """Hands a patch's results that are inside the picture to the epilogue."""
        code, side, results = self.code, self.filter.points, self.filter.results
        least = self._transform_sums(sums)
        image, down, across = code.unravel(patch, self.patches)
        height, width = map(code.size, self.window.output)
        top, left = down * results, across * results
        with (
            code.loop(0, code.minimum(height - top, results)) as y,
            code.loop(0, code.minimum(width - left, results)) as x,
        ):
            line = code.offset(sums, self.word, (y * side + x) * self.tile.columns)
            if least is not None:
                with code.when(self._is_below(line, least)):
                    self._compute_plainly(line, image, top + y, left + x, column)
            line_sums = code.load(line, self.word, 0, self.width)
            if not self.is_float:
                line_sums = code.binary("ashr", line_sums, code.constant(2, "i32"))
            self.epilogue.finish(line_sums, (image * height + top + y) * width + left + x, column)

    def _transform_sums(self, sums: Value) -> Value | None:
        """Turns a patch's sums into its results, where they lie.

        For floats, returns the magnitude that an accurate pixel reaches. It is NaN if the peak is not finite.
        """
        code, tile, side = self.code, self.tile, self.filter.points
        peak = [code.constant(0, "i32", tile.lanes)] * self.is_float
        for lines, between, along in ((side, 1, side), (self.filter.results, side, 1)):
            with code.loop(0, lines, carry=peak) as line, code.loop(0, tile.columns, tile.lanes, carry=peak) as lane:
                places = [(line * between + i * along) * tile.columns + lane for i in range(side)]
                products = [code.load(sums, self.word, at, tile.lanes) for at in places]
                results = self.filter.to_results(partial(_weighted, code), products)
                for at, each in zip(places, results, strict=False):
                    code.store(each, sums, at)
                if peak:
                    seen = [products[MIXED_POINT], *(results if along == 1 else ())]
                    peak[0] = code.intrinsic("smax", peak[0], _largest_bits(code, seen))
        if not peak:
            return None
        largest = code.call(f"llvm.vector.reduce.smax.{peak[0].suffix}", "i32", 1, peak[0])
        largest = code.convert("bitcast", largest, "float")
        return code.intrinsic(
            "fmuladd", largest, code.constant(LEAST_SHARE, "float"), code.binary("fsub", largest, largest)
        )

    def _is_below(self, line: Value, least: Value) -> Value:
        """Tests whether no column of a pixel reaches a magnitude."""
        code, tile = self.code, self.tile
        vectors = [code.load(line, "float", at, tile.lanes) for at in range(0, tile.columns, tile.lanes)]
        is_below = code.compare("ult", code.convert("bitcast", _largest_bits(code, vectors), "float"), least)
        return code.call(f"llvm.vector.reduce.and.{is_below.suffix}", "i1", 1, is_below)

    def _compute_plainly(self, line: Value, image: Index, y: Index, x: Index, column: Index) -> None:
        """Computes one pixel of a panel from its own window. Each tap across has its own totals, to hide latency."""
        code, weights = self.code, self.product.right
        top, left = (at - code.size(n) for at, n in zip((y, x), self.window.before, strict=True))
        lanes = min(self.tile.lanes, self.width)
        starts = [min(at, self.width - lanes) for at in range(0, self.width, lanes)]
        totals = [code.constant(0, "float", lanes)] * (3 * len(starts))
        with code.loop(0, 3, carry=totals) as down:
            pixels = [self._pixel(image, top + down, left + across) for across in range(3)]
            with code.loop(0, self.channels, carry=totals) as channel:
                inputs = [code.load(pixel, "float", channel) for pixel in pixels]
                for i, (start, across) in enumerate(itertools.product(starts, range(3))):
                    at = code.dot([down, across, channel, column + start], weights.address.strides)
                    factors = code.load(code.address(weights.buffer), "float", at, lanes)
                    totals[i] = code.intrinsic("fmuladd", inputs[across], factors, totals[i])
        for i, start in enumerate(starts):
            code.store(_weighted(code, [(1, each) for each in totals[3 * i : 3 * i + 3]]), line, start)


def _largest_bits(code: Frame, vectors: Sequence[Value]) -> Value:
    """Finds each lane's largest magnitude, as its bits. Those are in the floats' order, with NaN above infinity."""
    bits = (code.convert("bitcast", code.intrinsic("fabs", each), "i32") for each in vectors)
    return reduce(partial(code.intrinsic, "smax"), bits)


def _weighted(code: Frame, terms: Iterable[tuple[float, Value]]) -> Value:
    """The sum of factors times values. Integers take only factors of 1 and -1."""
    (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    prefix = "f" * (total.element == "float")
    if factor != 1:
        total = code.binary("fmul", total, code.constant(factor, "float"))
    for factor, x in rest:
        if abs(factor) == 1:
            total = code.binary(prefix + ("add" if factor > 0 else "sub"), total, x)
        else:
            total = code.intrinsic("fmuladd", x, code.constant(factor, "float"), total)
    return total
