"""The template for matrix products, and for convolutions as products of pixels by weights.

A task is a block of rows by a block of panels. Its rows are made ready once (`rows`), then each panel (`panels`)
stays in cache while register tiles (`tiles`) pass down it, and each tile's sums go straight to the epilogue.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ulna import dims
from ulna.backends.cpu_acc import panels, tiles
from ulna.backends.cpu_acc.arithmetic import storage_of
from ulna.backends.cpu_acc.assembler import Index, Value
from ulna.backends.cpu_acc.epilogue import Epilogue
from ulna.backends.cpu_acc.frame import Frame, Routine
from ulna.backends.cpu_acc.isa import FLOAT_DOT, Dot, Isa
from ulna.backends.cpu_acc.rows import Rows, staged_zero_point
from ulna.dims import Dim
from ulna.fusion.kernels import Kernel, Product, constant_buffer
from ulna.fusion.products import as_matrices, split_bias
from ulna.ir import ops
from ulna.scalar.dtypes import FLOAT32, INT8, INT64, Array

_BLOCK_BYTES = 128 * 1024
"""Of the left operand: a quarter of a small second-level cache."""

_BLOCK_TILES = (9, 16)
"""A block has at least enough tiles to pay for fetching a panel, and at most what keeps its results in cache."""

_STREAMED_BYTES = 192 * 1024
"""Weights beyond this are taken not to be in the second-level cache, and are prefetched."""

_UNROLLED_EPILOGUE = 12
_SHORT_SUM = 128
"""A small epilogue is written out for each row of a tile when the sums are short, as its loop would then show."""


def gemm_routine(code: Frame, kernel: Kernel, product: Product) -> Routine:
    return _Gemm(code, kernel, product).routine()


def _choose_dot(isa: Isa, product: Product, is_constant: bool) -> Dot:
    if product.left.buffer.dtype == FLOAT32:
        return FLOAT_DOT
    # A dot of bytes leaves the zero point in, and taking it out again needs the sum of each column.
    return isa.byte_dot if isa.byte_dot and is_constant and product.right.buffer.dtype == INT8 else isa.word_dot


class _Gemm:
    def __init__(self, code: Frame, kernel: Kernel, product: Product) -> None:
        self.code, self.product = code, product
        self.right, row_shape = as_matrices(product, kernel.shape)
        *batch_shape, self.depth, self.columns = self.right.shape
        self.batch_shape, self.batches, self.count = (
            tuple(batch_shape),
            dims.product(batch_shape),
            dims.product(row_shape),
        )
        weights = self.right.array
        dot = _choose_dot(code.isa, product, weights is not None)
        self.tile = tiles.choose_tile(code.isa, dot, self.count, self.columns)
        self.steps = dims.ceil_div(self.depth, dot.group)
        self.panels = dims.ceil_div(self.columns, self.tile.columns)
        self.rows = Rows(code, product, dot, self.batch_shape, row_shape)
        self.packed = None
        if weights is not None:
            kernel, bias = split_bias(kernel)
            self.packed = constant_buffer(self._pack(weights, bias))
        self.epilogue = Epilogue(code, kernel)

    def _pack(self, weights: Array, bias: Array | None) -> Array:
        weights = weights.reshape(int(np.prod(weights.shape[:-2])), *weights.shape[-2:])
        initial = np.zeros((len(weights), weights.shape[-1]), self.tile.dot.total)
        if bias is not None:
            initial += bias.reshape(-1, weights.shape[-1])
        zero_point = staged_zero_point(self.product, self.tile.dot)
        if zero_point:
            initial -= (zero_point * weights.sum(axis=1, dtype=INT64)).astype(initial.dtype)
        return panels.pack_constant(weights, initial, self.tile)

    def routine(self) -> Routine:
        code, tile = self.code, self.tile
        tile_count = dims.ceil_div(self.count, tile.rows)
        column_blocks, row_blocks = self._blocks(tile_count)

        batch, column_block, row_block = code.unravel(code.task, [self.batches, column_blocks, row_blocks])
        first_tile, last_tile = code.share(row_block, row_blocks, tile_count)
        first, stop = first_tile * tile.rows, code.minimum(last_tile * tile.rows, code.size(self.count))
        row_address = self.rows.block(batch, first, stop, dims.ceil_div(tile_count, row_blocks) * tile.rows)
        with code.loop(*code.share(column_block, column_blocks, self.panels)) as panel:
            column = code.minimum(panel * tile.columns, code.size(dims.maximum(self.columns - tile.columns, 0)))
            weights, initial = self._panel(batch, panel, column)
            with code.loop(first, stop, tile.rows) as row:
                sums = initial() * tile.rows
                rows = self._tile_rows(row)
                ahead = self._ahead(weights, (row - first) // tile.rows)
                tiles.multiply(code, tile, sums, [row_address(each) for each in rows], weights, self.steps, ahead)
                self._finish(sums, batch, rows, column)

        name = f"{type(self.product.op).__name__.lower()} {self.product.left.buffer.dtype}"
        sizes = f"{self.batches} x [{self.count}, {self.depth}] x {self.columns}".removeprefix("1 x ")
        return Routine(f"{name} {sizes} in {tile.rows}x{tile.columns}", code, self.batches * column_blocks * row_blocks)

    def _blocks(self, tile_count: Dim) -> tuple[Dim, Dim]:
        """Threads divide the larger operand between them, and each reads all of the smaller."""
        code, tile = self.code, self.tile
        dots = self.batches * tile_count * tile.rows * self.panels * tile.vectors * (self.steps + self.epilogue.size)
        parts = dims.ceil_div(code.parts_for(dots // 2), dims.maximum(self.batches, 1))
        block_tiles = dims.clamp(_BLOCK_BYTES // dims.maximum(4 * tile.rows * self.steps, 1), *_BLOCK_TILES)
        least = dims.ceil_div(tile_count, block_tiles)
        # Every block of columns stages the rows again, so there are then no more of those than threads.
        across = dims.minimum(dims.minimum(parts, code.threads) if self.rows.is_staged else parts, self.panels)
        down = dims.minimum(dims.maximum(dims.round_up(least, code.threads), parts), tile_count)
        down = dims.if_negative(parts - 2, least, down)
        is_wide = self.count - self.columns
        return dims.if_negative(is_wide, across, 1), dims.if_negative(is_wide, least, down)

    def _panel(self, batch: Index, panel: Index, column: Index) -> tuple[Value, Callable[[], list[Value]]]:
        """The panel's address, and a function that gives what a row of sums starts from."""
        code, tile, word = self.code, self.tile, storage_of(self.tile.dot.total)
        if self.packed is not None:
            place = (batch * code.size(self.panels) + panel) * code.size((1 + self.steps) * tile.columns)
            start = code.offset(code.address(self.packed), word, place)
            vectors = range(0, tile.columns, tile.lanes)
            return code.offset(start, word, tile.columns), lambda: [
                code.load(start, word, at, tile.lanes) for at in vectors
            ]
        right, dtype = self.right, self.right.buffer.dtype
        corner = code.dot(
            [*code.unravel(batch, self.batch_shape), 0, column], right.address.strides, right.address.offset
        )
        source = code.offset(code.address(right.buffer), storage_of(dtype), corner)
        scratch, width = code.scratch(self.steps * tile.step_bytes), code.size(dims.minimum(self.columns, tile.columns))
        panels.pack_panel(
            code,
            tile,
            scratch,
            source,
            dtype,
            self.depth,
            (right.address.strides[-2], right.address.strides[-1]),
            width,
        )
        return scratch, lambda: [code.constant(0, word, tile.lanes)] * tile.vectors

    def _tile_rows(self, row: Index) -> list[Index]:
        """A tile that overhangs the last row computes that row again."""
        rows = [row + i for i in range(self.tile.rows)]
        if self.count % self.tile.rows == 0:
            return rows
        return rows[:1] + [self.code.minimum(each, self.code.size(self.count - 1)) for each in rows[1:]]

    def _ahead(self, weights: Value, tile_number: Index) -> Value | None:
        """The first four tiles down a panel each prefetch a quarter of the next."""
        code, size = self.code, self.steps * self.tile.step_bytes
        if self.packed is None or dims.bounds(self.packed.bytes)[1] < _STREAMED_BYTES or self.count == 1:
            return None
        return code.offset(weights, "i8", code.size(size) + code.minimum(tile_number, 3) * code.size(size // 4))

    def _finish(self, sums: list[Value], batch: Index, rows: list[Index], column: Index) -> None:
        code, tile, word = self.code, self.tile, storage_of(self.tile.dot.total)
        is_grouped = isinstance(self.product.op, ops.Conv)
        base: Index = 0 if is_grouped else batch * code.size(self.count)
        column += batch * code.size(self.columns) if is_grouped else 0
        width = dims.minimum(self.columns, tile.columns)
        is_short = self.epilogue.size <= _UNROLLED_EPILOGUE and dims.bounds(self.steps)[1] <= _SHORT_SUM
        if isinstance(width, int) and (is_short or tile.rows == 1):
            for r, row in enumerate(rows):
                line = code.joined(sums[r * tile.vectors : (r + 1) * tile.vectors])
                self.epilogue.finish(code.resized(line, width), base + row, column)
            return
        spill = code.stack(word, tile.rows * tile.columns)
        for i, each in enumerate(sums):
            code.store(each, spill, i * tile.lanes)
        with code.loop(0, code.minimum(code.size(self.count) - rows[0], tile.rows)) as down:
            for at, lanes in code.spans(0, code.size(width), width, tile.columns):
                line = code.load(spill, word, down * tile.columns + at, lanes)
                self.epilogue.finish(line, base + rows[0] + down, column + at)
