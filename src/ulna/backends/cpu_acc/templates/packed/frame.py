"""What both kinds of packed product share: their tasks, the reading of records, and the way out through the epilogue.

A task is a block of rows by some *strips* of columns. A strip is as many panels as fill two vectors, or one panel.
"""

from __future__ import annotations

from collections.abc import Iterator

from ulna.backends.cpu_acc.codegen import elements
from ulna.backends.cpu_acc.codegen.arithmetic import storage_of
from ulna.backends.cpu_acc.codegen.epilogue import Epilogue
from ulna.backends.cpu_acc.codegen.frame import CACHE_LINE, Frame, Routine, is_far
from ulna.backends.cpu_acc.templates.matmul.blocking import Blocks
from ulna.backends.cpu_acc.templates.matmul.tiles import Tile
from ulna.compiler.fusion.kernels import Kernel, Product
from ulna.ir import dims, ops
from ulna.ir.dims import Dim
from ulna.ir.labels import label
from ulna.ir.packing import PANEL, Layout
from ulna.ir.scalar.dtypes import DType
from ulna.native.ir_builder import Index, Value

_LEAD_BYTES, _LONG_LEAD_BYTES = 1536, 4096
"""How far ahead the weights are fetched: as suits Zen 3, and, with AVX-512, Sapphire Rapids. Each gains a fifth."""

_BYTES_PER_CYCLE = 2
"""Less than memory gives, so that even a small layer is shared: no thread has its weights in cache."""


class PackedFrame:
    def __init__(self, code: Frame, kernel: Kernel, product: Product, tile_rows: int) -> None:
        assert isinstance(product.op, ops.PackedMatMul)
        self.code, self.product, self.count = code, product, kernel.shape[0]
        self.layout: Layout = product.op.layout
        lanes = code.isa.lanes
        self.tile = Tile(tile_rows, max(PANEL // lanes, 2), lanes, code.isa.float_dot)
        self._epilogue = Epilogue(code, kernel)

    def divide(self, most_rows: Dim, cycles_a_row: int) -> None:
        """Cut the product into tasks, and find this one's rows."""
        code = self.code
        cycles = self.product.right.buffer.bytes // _BYTES_PER_CYCLE + self.count * cycles_a_row
        parts = code.parts_for(cycles)
        self._blocks = Blocks(code, self.tile, self.count, self.layout.columns, parts, most_rows, staging_cost=0)
        block = self._blocks.of_task(code.task, whole_panels=True)
        self.first, self.stop, self._strips = block.first, block.stop, block.panels

    def strips(self, few: int, streams: int = 1) -> Iterator[tuple[bool, list[Value]]]:
        """Loop over this task's strips. Gives whether the rows are `few`, and the address of each panel in hand.

        Few rows wait for memory, which gives more to several `streams`, so they take that many panels at once. The body
        leaves each row's sums at `sums_of`.
        """
        code, layout, (start, stop) = self.code, self.layout, self._strips
        each = self.tile.columns // PANEL
        together = max(streams // each, 1)
        self._sums = code.scratch(dims.maximum(self._blocks.capacity, few * together) * self.tile.step_bytes)
        step = code.size(dims.if_negative(few - self.count, 1, together))
        words, last = code.address(self.product.right.buffer), code.minimum(stop * each, layout.panels) - 1
        with code.loop(0, (stop - start + step - 1) // step) as number:
            first = start + number * step
            for is_few in code.cases(self.count, few):
                self._row_columns = self.tile.columns * (together if is_few else 1)
                panels = (code.minimum(first * each + i, last) for i in range(self._row_columns // PANEL))
                yield is_few, [code.offset(words, "i32", n * (layout.blocks * layout.record_words)) for n in panels]
            with code.loop(0, code.minimum(step, stop - first)) as strip:
                self._finish((first + strip) * self.tile.columns, strip, step)

    def sums_of(self, row: Index) -> Value:
        return self.code.offset(self._sums, "float", (row - self.first) * self._row_columns)

    def routine(self, kind: str) -> Routine:
        layout = self.layout
        weights = f"int{layout.bits}" if layout.bits else layout.floats.name
        name = label("matmul {} {} x {} in {}", kind, [self.count, layout.depth], layout.columns, weights)
        return Routine(name, self.code, self._blocks.tasks)

    def _finish(self, column: Index, strip: Index, strips: Index) -> None:
        """Take one of the strips in hand through the epilogue."""
        code, width = self.code, self.tile.columns
        whole, rest = divmod(self.layout.columns, width)
        is_ragged = code.either(code.compare("eq", column, whole * width)) if whole and rest else [bool(rest)]
        for is_last in is_ragged:
            with code.loop(self.first, self.stop) as row:
                place = ((row - self.first) * strips + strip) * width
                self._epilogue.finish(code.load(self._sums, "float", place, rest if is_last else width), row, column)

    # Records

    def vectors(self, panels: list[Value], start: Index, dtype: DType) -> list[Value]:
        """Load an element for each column of a strip, from so many words into each panel."""
        code, lanes = self.code, self.tile.lanes
        places = [code.offset(panel, "i32", start) for panel in panels]
        return [code.load(each, storage_of(dtype), at, lanes) for each in places for at in range(0, PANEL, lanes)]

    def floats(self, panels: list[Value], start: Index, dtype: DType) -> list[Value]:
        """Load as `vectors` does, and convert to float32."""
        return [elements.widened(self.code, each, dtype) for each in self.vectors(panels, start, dtype)]

    def fetch_ahead(self, panels: list[Value], start: Index, words: int) -> None:
        """Prefetch what lies some way beyond these words of each panel."""
        code, lead = self.code, _LONG_LEAD_BYTES if self.tile.lanes == PANEL else _LEAD_BYTES
        for panel in panels if is_far(self.product.right.buffer) else ():
            ahead = code.offset(panel, "i8", start * 4 + lead)
            for line in range(0, 4 * words, CACHE_LINE):
                code.prefetch(code.offset(ahead, "i8", line))
