"""Matrix products on AMX, whose square of sums takes the place of the register tile.

The sums reach the epilogue only by way of memory, and the unit would idle meanwhile. So each square's epilogue is done
a few rows at a time between the steps of the next.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from ulna.backends.cpu_acc.codegen.frame import Frame, Routine
from ulna.backends.cpu_acc.target import amx
from ulna.backends.cpu_acc.templates.matmul import tile_choice, tiles
from ulna.backends.cpu_acc.templates.matmul.blocking import Block
from ulna.backends.cpu_acc.templates.matmul.gemm import Gemm, Visit, planned_rows
from ulna.backends.cpu_acc.templates.matmul.padded import PaddedImages, suits_padding
from ulna.compiler.fusion.kernels import Kernel, Product
from ulna.compiler.fusion.products import as_matrices
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.native.ir_builder import Index, Value

_GAIN = 4
"""Over vectors, once the unit's loads are counted."""


def gemm_of(code: Frame, kernel: Kernel, product: Product) -> Gemm:
    weights = as_matrices(product, kernel.shape)[0].array
    dot = tile_choice.choose_dot(code.isa, product, weights, planned_rows(code, kernel, product))
    return (_TiledGemm if dot.is_tiled else Gemm)(code, kernel, product, dot)


class _TiledGemm(Gemm):
    _BLOCK_ROWS = (128, 256)
    """The unit uses up a panel far sooner than vectors do."""

    _padded: PaddedImages | None = None

    @property
    def cycles(self) -> Dim:
        sums = self.batches * dims.round_up(self.count, self.tile.rows) * self.panels * self.tile.vectors
        return sums * (self.steps // _GAIN + self.epilogue.size) // 2

    def prepared(self) -> contextlib.AbstractContextManager[None]:
        return amx.configured(self.code)

    def routine(self) -> Routine:
        if not suits_padding(self.product, self.tile.dot):
            return super().routine()
        self._padded = PaddedImages(self.code, self.product, self.tile.dot, self.rows)
        return self._routine(self._padded.count, 0)

    @property
    def block_rows(self) -> Dim:
        return self._BLOCK_ROWS[1] if self._padded else super().block_rows

    def block(self, batch: Index, block: Block, visit: Visit | None = None) -> None:
        code, square = self.code, amx.Square(self.code, self.tile.dot)
        rows = self._padded or self.rows
        row_at = rows.block(batch, block.first, block.stop, block.capacity)
        waiting = [code.value(0)] * 4
        """The square in the spill: its first row and column, and the range of its rows that are wanted."""

        def finish(low: Index, high: Index) -> None:
            top, column, first, stop = waiting
            with code.loop(code.maximum(low, first), code.minimum(high, stop)) as down:
                row = self._padded.result_row(top + down) if self._padded else top + down
                with code.when(code.compare("sge", row, 0) if self._padded else None):
                    self._fetch_results([row], column, block.stop - block.first)
                    self._finish_spilled(down, batch, row, column)

        for panel, first, stop in block.each_panel(code, waiting):
            column = self._first_column(panel)
            weights, _ = self._panel(batch, panel, column, visit)
            with code.loop(first, stop, amx.SIDE, carry=waiting) as start:
                # Staged rows have room to spare. Otherwise the last square slides back.
                top = start if self.rows.is_staged else code.minimum(start, code.size(self.count - amx.SIDE))
                ahead = self._next_panel(weights, block.lead(code, panel), (start - first) // amx.SIDE)
                ahead += self._next_block(row_at, start + (stop - first), panel)
                self._multiply(square, row_at(top).address, weights, ahead, finish)
                waiting[:] = map(code.value, (top, column, start - top, code.minimum(stop - top, amx.SIDE)))
        finish(0, amx.SIDE)

    def _multiply(
        self,
        square: amx.Square,
        left: Value,
        weights: Value,
        ahead: list[tiles.Ahead],
        finish: Callable[[Index, Index], None],
    ) -> None:
        """Fill the spill with a square, and meanwhile `finish` the rows that were there."""
        code, step_bytes, padded = self.code, self.tile.step_bytes, self._padded
        assert isinstance(self.steps, int)
        rounds = self.steps // amx.ROWS
        share, fits = -(-amx.SIDE // rounds), self.steps * step_bytes <= code.isa.caches.first * 3 // 4
        stride = code.size((padded or self.rows).stride)
        square.start(code.offset(weights, "i8", -step_bytes))
        with code.loop(0, rounds) as number:
            tiles.prefetch(code, ahead, number * amx.ROWS, amx.ROWS)
            rows = code.offset(left, "i8", padded.offset(number) if padded else number * amx.ROW_BYTES)
            columns = code.offset(weights, "i8", number * (amx.ROWS * step_bytes))
            # The first-level cache keeps the panel if that fits, or else padded pixels, which every tap reads.
            square.advance(amx.Matrix(rows, stride, bool(padded) and not fits), amx.Matrix(columns, step_bytes, fits))
            finish(number * share, (number + 1) * share)
        square.store(amx.Matrix(self.spill, step_bytes))
