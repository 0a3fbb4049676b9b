"""The template for matrix products, and for convolutions as products of pixels by weights.

A task is a block of rows by a block of panels. Its rows are made ready once (`rows`), then each panel (`panels`)
stays in cache while register tiles (`tiles`) pass down it, and each tile's sums go straight to the epilogue.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ulna.backends.cpu_acc.codegen.arithmetic import storage_of
from ulna.backends.cpu_acc.codegen.epilogue import Epilogue
from ulna.backends.cpu_acc.codegen.frame import Frame, Routine, is_far, is_remote
from ulna.backends.cpu_acc.target.isa import Dot
from ulna.backends.cpu_acc.templates.matmul import panels, tile_choice, tiles
from ulna.backends.cpu_acc.templates.matmul.blocking import Block, Blocks
from ulna.backends.cpu_acc.templates.matmul.operands import staged_zero_point
from ulna.backends.cpu_acc.templates.matmul.rows import Rows
from ulna.compiler.fusion.kernels import Kernel, Product
from ulna.compiler.fusion.products import as_matrices, split_bias
from ulna.ir import dims, ops
from ulna.ir.dims import Dim
from ulna.ir.labels import Label, label
from ulna.ir.scalar.dtypes import INT64, Array
from ulna.native.ir_builder import Index, Value

_BLOCK_SHARE = 4
"""A block of the left operand takes this part of the second-level cache."""

_FEW_PANELS = 16
"""With more, the wait for a block of rows is too small a part of its time to pay for prefetching the next."""

_UNROLLED_EPILOGUE = 12
_SHORT_SUM = 128
"""A small epilogue is written out for each row of a tile when the sums are short, as its loop would then show."""

_LONG_SUM = 96
"""From this many steps, it pays to give the last rows a shorter tile, though all tiles then share one epilogue."""


def planned_rows(code: Frame, kernel: Kernel, product: Product) -> Dim:
    """Count the rows to choose a tile for. Every variant of a model must pack large weights alike, to share them."""
    right, row_shape = as_matrices(product, kernel.shape)
    is_shared = code.has_variants and right.buffer.array is not None and is_far(right.buffer)
    return tiles.ANY_SIZE if is_shared else dims.product(row_shape)


@dataclass(frozen=True)
class Visit:
    """Where a block of rows stands among those that a task passes over its panels. The first packs them."""

    is_first: Value
    is_only: Value


class Gemm:
    """Writes `batches` matrix products, each of `count` rows by `columns`."""

    _BLOCK_ROWS = (64, 96)
    """A block has at least enough rows to pay for fetching a panel, and at most what keeps its results in cache."""

    def __init__(self, code: Frame, kernel: Kernel, product: Product, dot: Dot) -> None:
        code.keep_as_written()
        self.code, self.product = code, product
        self.right, row_shape = as_matrices(product, kernel.shape)
        *batch_shape, self.depth, self.columns = self.right.shape
        self.batch_shape = tuple(batch_shape)
        self.batches, self.count = dims.product(batch_shape), dims.product(row_shape)
        weights, rows = self.right.array, planned_rows(code, kernel, product)
        self.steps = dot.steps(self.depth)
        is_long = weights is not None and not dot.is_tiled and dims.bounds(self.steps)[1] >= _LONG_SUM
        columns = tile_choice.columns_for(code.isa, rows, self.columns, weights)
        self.tile = tile_choice.choose_tile(code.isa, dot, rows, columns, is_long=is_long)
        self.shorter = tile_choice.shorter_tiles(self.tile, self.count) if is_long else []
        self.panels = dims.ceil_div(self.columns, self.tile.columns)
        self.rows = Rows(code, product, dot, self.batch_shape, row_shape)
        self.is_ragged = self.count % self.tile.rows != 0
        """Whether a block may end inside a tile."""
        self.packed = None
        if weights is not None:
            kernel, bias = split_bias(kernel)
            key = (
                self.right,
                self.tile,
                product.left.buffer.dtype,
                product.op.zero_point,
                None if bias is None else bias.tobytes(),
            )
            self.packed = code.packed(key, lambda: self._pack(weights, bias))
        self.epilogue = Epilogue(code, kernel)
        self.choices = self.tile, kernel.shape, self.epilogue.kernel, self.packed
        is_narrow = dims.bounds(self.panels)[1] <= _FEW_PANELS
        self.has_remote_results = is_narrow and is_remote(kernel.target.buffer)
        self.has_remote_rows = is_narrow and self.rows.is_dense and is_remote(product.left.buffer)
        self.width = dims.minimum(self.columns, self.tile.columns)
        is_short = self.epilogue.size <= _UNROLLED_EPILOGUE and dims.bounds(self.steps)[1] <= _SHORT_SUM
        is_direct = isinstance(self.width, int) and not self.shorter and (is_short or self.tile.rows == 1)
        self._is_spilled = dot.is_tiled or not is_direct

    @cached_property
    def spill(self) -> Value:
        """Room for a tile's sums, on their way to an epilogue that is a loop."""
        return self.code.stack(storage_of(self.tile.dot.total), self.tile.rows * self.tile.columns)

    def _pack(self, weights: Array, bias: Array | None) -> Array:
        weights = weights.reshape(int(np.prod(weights.shape[:-2])), *weights.shape[-2:])
        initial = np.zeros((len(weights), weights.shape[-1]), self.tile.dot.total)
        if bias is not None:
            initial += bias.reshape(-1, weights.shape[-1])
        zero_point = staged_zero_point(self.product, self.tile.dot)
        if zero_point:
            initial -= (zero_point * weights.sum(axis=1, dtype=INT64)).astype(initial.dtype)
        return panels.pack_constant(weights, initial, self.tile)

    @property
    def cycles(self) -> Dim:
        sums = self.batches * dims.round_up(self.count, self.tile.rows) * self.panels * self.tile.vectors
        return sums * (self.steps + self.epilogue.size) // 2

    @property
    def sizes(self) -> Label:
        """The type and the sizes, for a profile."""
        return self.product.label(self.batches, self.count, self.depth, self.columns)

    @property
    def name(self) -> Label:
        kind = type(self.product.op).__name__.lower()
        return label("{} {} in {}x{}", kind, self.sizes, self.tile.rows, self.tile.columns)

    @property
    def block_rows(self) -> Dim:
        room = self.code.isa.caches.second // _BLOCK_SHARE
        return dims.clamp(room // dims.maximum(4 * self.steps, 1), *self._BLOCK_ROWS)

    def prepared(self) -> contextlib.AbstractContextManager[None]:
        """Return the context in which a task must call `block`."""
        return contextlib.nullcontext()

    def routine(self) -> Routine:
        return self._routine(self.count, int(self.rows.is_staged))

    def _routine(self, rows: Dim, staging_cost: int) -> Routine:
        code = self.code
        parts = dims.ceil_div(code.parts_for(self.cycles), dims.maximum(self.batches, 1))
        blocks = Blocks(code, self.tile, rows, self.columns, parts, self.block_rows, staging_cost=staging_cost)
        batch, number = code.unravel_task(code.task, [self.batches, blocks.tasks])
        with self.prepared():
            self.block(batch, blocks.of_task(number))
        return Routine(self.name, code, self.batches * blocks.tasks)

    def block(self, batch: Index, block: Block, visit: Visit | None = None) -> None:
        code, tile = self.code, self.tile
        row_at = self.rows.block(batch, block.first, block.stop, block.capacity)
        for panel, first, stop in block.each_panel(code):
            column = self._first_column(panel)
            weights, initial = self._panel(batch, panel, column, visit)
            with code.loop(first, stop, tile.rows) as row:
                rows = self._tile_rows(row, stop)
                self._fetch_results(rows, column, stop - first)
                ahead = self._next_panel(weights, block.lead(code, panel), (row - first) // tile.rows)
                ahead += self._next_block(row_at, row + (stop - first), panel)
                for height in tiles.heights(code, tile, self.shorter, stop - row):
                    left = [row_at(each) for each in rows[:height]]
                    sums = tiles.multiply(code, tile, initial(), left, weights, self.steps, ahead)
                    self._keep(sums, batch, rows, column)
                if self._is_spilled:
                    with code.loop(0, code.minimum(stop - row, tile.rows)) as down:
                        self._finish_spilled(down, batch, row + down, column)

    def _first_column(self, panel: Index) -> Index:
        """The last panel slides back to end with the columns."""
        code, width = self.code, self.tile.columns
        return code.minimum(panel * width, code.size(dims.maximum(self.columns - width, 0)))

    def _panel(
        self, batch: Index, panel: Index, column: Index, visit: Visit | None
    ) -> tuple[Value, Callable[[], list[Value]]]:
        """The panel's address, and a function that gives what a row of sums starts from."""
        code, tile, word = self.code, self.tile, storage_of(self.tile.dot.total)
        if self.packed is not None:
            place = (batch * code.size(self.panels) + panel) * code.size((1 + self.steps) * tile.columns)
            start = code.offset(code.address(self.packed), word, place)
            vectors = range(0, tile.columns, tile.lanes)
            return code.offset(start, word, tile.columns), lambda: [
                code.load(start, word, at, tile.lanes) for at in vectors
            ]
        size = self.steps * tile.step_bytes
        if visit is None:
            scratch = code.scratch(size)
        else:
            # Panels that are used once all take the same place, which stays in the first-level cache.
            place = code.select(visit.is_only, 0, panel * code.size(size))
            scratch = code.offset(code.scratch(self.panels * size), "i8", place)
        with code.when(visit.is_first if visit else None):
            self._pack_panel(scratch, batch, column)
        return scratch, lambda: [code.constant(0, word, tile.lanes)] * tile.vectors

    def _pack_panel(self, panel: Value, batch: Index, column: Index) -> None:
        code, address, dtype = self.code, self.right.address, self.right.buffer.dtype
        corner = code.dot([*code.unravel(batch, self.batch_shape), 0, column], address.strides, address.offset)
        source = code.offset(code.address(self.right.buffer), storage_of(dtype), corner)
        strides = address.strides[-2], address.strides[-1]
        panels.pack_panel(code, self.tile, panel, source, dtype, self.depth, strides, code.size(self.width))

    def _tile_rows(self, row: Index, stop: Index) -> list[Index]:
        """A tile that overhangs the block's last row computes that row again."""
        rows = [row + i for i in range(self.tile.rows)]
        return rows[:1] + [self.code.minimum(each, stop - 1) for each in rows[1:]] if self.is_ragged else rows

    def _fetch_results(self, rows: list[Index], column: Index, block_rows: Index) -> None:
        """Prefetch the next panel's results. After the last comes the first again, with the next block of rows."""
        code, width = self.code, self.tile.columns
        if self.batches != 1 or (self.panels == 1 and not self.has_remote_results):
            return
        down: Index = 0
        column += width
        if self.has_remote_results:
            is_last = code.compare("sge", column, code.size(self.columns))
            down, column = code.select(is_last, block_rows, 0), code.select(is_last, 0, column)
        for row in rows:
            self.epilogue.prefetch(row + down, column, width)

    def _next_block(self, row_at: Callable[[Index], tiles.Row], row: Index, panel: Index) -> list[tiles.Ahead]:
        """Return this panel's part in prefetching the tile of the left operand that starts at `row`."""
        if not self.has_remote_rows:
            return []
        step_bytes = -(-4 * self.tile.rows // max(dims.bounds(self.panels)[1], 1))
        start = self.code.offset(row_at(row).address, "i8", panel * self.code.size(step_bytes * self.steps))
        return [tiles.Ahead(start, step_bytes)]

    def _next_panel(self, weights: Value, lead: Index, tile_number: Index) -> list[tiles.Ahead]:
        if self.packed is None or not is_far(self.packed) or self.count == 1:
            return []
        before = self.code.offset(weights, "i8", (lead - 1) * self.code.size(self.steps * self.tile.step_bytes))
        return [tiles.next_panel(self.code, self.tile, before, self.steps, self.count, tile_number)]

    def _keep(self, sums: list[Value], batch: Index, rows: list[Index], column: Index) -> None:
        """Takes a tile's sums out of the registers: through the epilogue, or to the spill."""
        code, tile = self.code, self.tile
        if self._is_spilled:
            for i, each in enumerate(sums):
                code.store(each, self.spill, i * tile.lanes)
            return
        assert isinstance(self.width, int)
        for r, row in enumerate(rows):
            line = code.joined(sums[r * tile.vectors : (r + 1) * tile.vectors])
            self._finish(code.resized(line, self.width), batch, row, column)

    def _finish_spilled(self, down: Index, batch: Index, row: Index, column: Index) -> None:
        """Hand one row of the spill to the epilogue."""
        code, tile = self.code, self.tile
        for at, lanes in code.spans(0, code.size(self.width), self.width, tile.columns):
            line = code.load(self.spill, storage_of(tile.dot.total), down * tile.columns + at, lanes)
            self._finish(line, batch, row, column + at)

    def _finish(self, sums: Value, batch: Index, row: Index, column: Index) -> None:
        """Hand sums to the epilogue. A convolution's batches are its groups, which lie side by side."""
        if isinstance(self.product.op, ops.Conv):
            self.epilogue.finish(sums, row, batch * self.code.size(self.columns) + column)
        else:
            self.epilogue.finish(sums, batch * self.code.size(self.count) + row, column)
