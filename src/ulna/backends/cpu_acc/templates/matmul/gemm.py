"""The template for matrix products, and for convolutions as products of pixels by weights.

A task is a block of rows by a block of panels. Its rows are made ready once (`rows`), then each panel (`panels`)
stays in cache while register tiles (`tiles`) pass down it, and each tile's sums go straight to the epilogue.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ulna.backends.cpu_acc.codegen.arithmetic import storage_of
from ulna.backends.cpu_acc.codegen.epilogue import Epilogue
from ulna.backends.cpu_acc.codegen.frame import Frame, Routine, Template, is_far, is_remote
from ulna.backends.cpu_acc.target import amx
from ulna.backends.cpu_acc.templates.matmul import panels, tile_choice, tiles
from ulna.backends.cpu_acc.templates.matmul.blocking import Blocks
from ulna.backends.cpu_acc.templates.matmul.operands import staged_zero_point
from ulna.backends.cpu_acc.templates.matmul.rows import Rows
from ulna.compiler.fusion.kernels import Kernel, Product
from ulna.compiler.fusion.products import as_matrices, split_bias
from ulna.ir import dims, ops
from ulna.ir.dims import Dim
from ulna.ir.labels import Label, label
from ulna.ir.scalar.dtypes import INT64, Array
from ulna.native.ir_builder import Index, Value

_BLOCK_BYTES = 128 * 1024
"""Of the left operand: a quarter of a small second-level cache."""

_BLOCK_ROWS = (64, 96)
"""A block has at least enough rows to pay for fetching a panel, and at most what keeps its results in cache."""

_TILED_BLOCK_BYTES, _TILED_BLOCK_ROWS = 512 * 1024, (128, 256)
"""The same for AMX, whose CPUs have 2 MB of second-level cache, and which uses up a panel far sooner."""

_TILE_UNIT_GAIN = 4

_FEW_PANELS = 16
"""With more, the wait for a block of rows is too small a part of its time to pay for prefetching the next."""

_UNROLLED_EPILOGUE = 12
_SHORT_SUM = 128
"""A small epilogue is written out for each row of a tile when the sums are short, as its loop would then show."""

_LONG_SUM = 96
"""From this many steps, it pays to give the last rows a shorter tile, though all tiles then share one epilogue."""


def gemm_template(code: Frame, kernel: Kernel, product: Product) -> Template:
    gemm = Gemm(code, kernel, product)
    return Template((gemm.tile, kernel.shape, gemm.epilogue.kernel, gemm.packed), gemm.routine)


@dataclass(frozen=True)
class Visit:
    """Where a block of rows stands among those that a task passes over its panels. The first packs them."""

    is_first: Value
    is_only: Value


class Gemm:
    """Writes `batches` matrix products, each of `count` rows by `columns`."""

    def __init__(self, code: Frame, kernel: Kernel, product: Product) -> None:
        code.keep_as_written()
        self.code, self.product = code, product
        self.right, row_shape = as_matrices(product, kernel.shape)
        *batch_shape, self.depth, self.columns = self.right.shape
        self.batch_shape = tuple(batch_shape)
        self.batches, self.count = dims.product(batch_shape), dims.product(row_shape)
        weights = self.right.array
        is_shared = code.has_variants and weights is not None and is_far(self.right.buffer)
        rows = tiles.ANY_SIZE if is_shared else self.count  # so that every variant packs large weights alike
        dot = tile_choice.choose_dot(code.isa, product, weights, rows)
        self.steps = dot.steps(self.depth)
        is_long = weights is not None and not dot.is_tiled and dims.bounds(self.steps)[1] >= _LONG_SUM
        self.tile = tile_choice.choose_tile(code.isa, dot, rows, self.columns, is_long=is_long)
        self.shorter = tile_choice.shorter_tiles(self.tile, self.count) if is_long else []
        self.panels = dims.ceil_div(self.columns, self.tile.columns)
        self.rows = Rows(code, product, dot, self.batch_shape, row_shape)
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
        is_narrow = dims.bounds(self.panels)[1] <= _FEW_PANELS
        self.has_remote_results = is_narrow and is_remote(kernel.target.buffer)
        self.has_remote_rows = is_narrow and self.rows.is_dense and is_remote(product.left.buffer)
        self.width = dims.minimum(self.columns, self.tile.columns)
        is_short = self.epilogue.size <= _UNROLLED_EPILOGUE and dims.bounds(self.steps)[1] <= _SHORT_SUM
        is_direct = isinstance(self.width, int) and not self.shorter and (is_short or self.tile.rows == 1)
        self._unit = amx.TileUnit(code) if dot.is_tiled else None
        self.spill = (
            None
            if is_direct and not self._unit
            else code.stack(storage_of(dot.total), self.tile.rows * self.tile.columns)
        )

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
        return sums * ((self.steps // _TILE_UNIT_GAIN if self._unit else self.steps) + self.epilogue.size) // 2

    @property
    def sizes(self) -> Label:
        """The type and the sizes, for a profile."""
        return self.product.label(self.batches, self.count, self.depth, self.columns)

    def routine(self) -> Routine:
        blocks = self._blocks()
        batch, block = self.code.unravel_task(self.code.task, [self.batches, blocks.tasks])
        if self._unit:
            self._unit.configure()
        self.block(batch, *blocks.of_task(block), blocks.capacity)
        if self._unit:
            self._unit.release()
        kind = type(self.product.op).__name__.lower()
        name = label("{} {} in {}x{}", kind, self.sizes, self.tile.rows, self.tile.columns)
        return Routine(name, self.code, self.batches * blocks.tasks)

    def block(
        self,
        batch: Index,
        first: Index,
        stop: Index,
        panel_range: tuple[Index, Index],
        capacity: Dim,
        visit: Visit | None = None,
    ) -> None:
        """Multiply rows `first` to `stop`, at most `capacity`.

        They must be whole tiles, unless they end with the last row.
        """
        code, tile = self.code, self.tile
        row_at = self.rows.block(batch, first, stop, capacity)
        with code.loop(*panel_range) as panel:
            column = code.minimum(panel * tile.columns, code.size(dims.maximum(self.columns - tile.columns, 0)))
            weights, initial = self._panel(batch, panel, column, visit)
            if self._unit:
                self._multiply_on(self._unit, batch, (first, stop), row_at, weights, column)
                return
            with code.loop(first, stop, tile.rows) as row:
                rows = self._tile_rows(row)
                self._fetch_results(rows, column, stop - first)
                ahead = self._next_panel(weights, (row - first) // tile.rows)
                ahead += self._next_block(row_at, row + (stop - first), panel)
                for height in tiles.heights(code, tile, self.shorter, stop - row):
                    left = [row_at(each) for each in rows[:height]]
                    sums = tiles.multiply(code, tile, initial(), left, weights, self.steps, ahead)
                    self._keep(sums, batch, rows, column)
                self._finish_spilled(batch, row, column)

    def _multiply_on(
        self,
        unit: amx.TileUnit,
        batch: Index,
        rows: tuple[Index, Index],
        row_at: Callable[[Index], tiles.Row],
        weights: Value,
        column: Index,
    ) -> None:
        """Pass AMX's tiles down a panel. The last slides back, unless the rows are staged, with room to spare."""
        code, tile = self.code, self.tile
        assert self.spill is not None
        with code.loop(*rows, tile.rows) as start:
            row = start if self.rows.is_staged else code.minimum(start, code.size(self.count - tile.rows))
            ahead = self._next_panel(weights, (start - rows[0]) // tile.rows)
            left, steps = (row_at(row).address, code.size(self.rows.stride)), code.size(self.steps)
            amx.multiply(
                code,
                unit,
                tile.dot,
                left,
                weights,
                steps,
                self.spill,
                lambda at: tiles.prefetch(code, ahead, at, amx.ROWS),
            )
            self._finish_spilled(batch, row, column)

    def _blocks(self) -> Blocks:
        code, tile = self.code, self.tile
        parts = dims.ceil_div(code.parts_for(self.cycles), dims.maximum(self.batches, 1))
        size, heights = (_TILED_BLOCK_BYTES, _TILED_BLOCK_ROWS) if self._unit else (_BLOCK_BYTES, _BLOCK_ROWS)
        most_rows = dims.clamp(size // dims.maximum(4 * self.steps, 1), *heights)
        return Blocks(code, tile, self.count, self.columns, parts, most_rows, staging_cost=int(self.rows.is_staged))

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

    def _tile_rows(self, row: Index) -> list[Index]:
        """A tile that overhangs the last row computes that row again."""
        rows = [row + i for i in range(self.tile.rows)]
        if self.count % self.tile.rows == 0:
            return rows
        return rows[:1] + [self.code.minimum(each, self.code.size(self.count - 1)) for each in rows[1:]]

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

    def _next_panel(self, weights: Value, tile_number: Index) -> list[tiles.Ahead]:
        if self.packed is None or not is_far(self.packed) or self.count == 1:
            return []
        return [tiles.next_panel(self.code, self.tile, weights, self.steps, self.count, tile_number)]

    def _keep(self, sums: list[Value], batch: Index, rows: list[Index], column: Index) -> None:
        """Takes a tile's sums out of the registers: through the epilogue, or to the spill."""
        code, tile = self.code, self.tile
        if self.spill is not None:
            for i, each in enumerate(sums):
                code.store(each, self.spill, i * tile.lanes)
            return
        assert isinstance(self.width, int)
        for r, row in enumerate(rows):
            line = code.joined(sums[r * tile.vectors : (r + 1) * tile.vectors])
            self._finish(code.resized(line, self.width), batch, row, column)

    def _finish_spilled(self, batch: Index, row: Index, column: Index) -> None:
        code, tile = self.code, self.tile
        if self.spill is None:
            return
        with code.loop(0, code.minimum(code.size(self.count) - row, tile.rows)) as down:
            for at, lanes in code.spans(0, code.size(self.width), self.width, tile.columns):
                line = code.load(self.spill, storage_of(tile.dot.total), down * tile.columns + at, lanes)
                self._finish(line, batch, row + down, column + at)

    def _finish(self, sums: Value, batch: Index, row: Index, column: Index) -> None:
        """Hand sums to the epilogue. A convolution's batches are its groups, which lie side by side."""
        if isinstance(self.product.op, ops.Conv):
            self.epilogue.finish(sums, row, batch * self.code.size(self.columns) + column)
        else:
            self.epilogue.finish(sums, batch * self.code.size(self.count) + row, column)
