"""Packed weights by activations that were rounded to 8 bits.

Each run is summed exactly, as integers. The sum is then scaled and added to a float32 total, run after run, with no
fused multiply-add. So the results are the same whatever the instruction set, and whatever other rows there are.

A single row keeps its totals in registers. With more, each run's weights are unpacked once, and all the rows of the
task pass over them while the totals stay in the first-level cache.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ulna.backends.cpu_acc.codegen.frame import Frame, Routine
from ulna.backends.cpu_acc.target.code_dots import CodeDot
from ulna.backends.cpu_acc.templates.packed.frame import PackedFrame
from ulna.backends.cpu_acc.templates.packed.rounding import entries_for
from ulna.compiler.fusion.kernels import Kernel, Product
from ulna.ir.packing import PANEL
from ulna.ir.scalar.dtypes import UINT32
from ulna.native.ir_builder import Index, Value

_BLOCK_ROWS = 144
"""Their totals take at most 18 kB, which leaves room in the first-level cache for what streams past."""


class _Block(NamedTuple):
    """A strip's parameters for one block. `zero_points` is empty if all are the same."""

    scales: list[Value]
    zero_points: list[Value]


def integer_routine(code: Frame, kernel: Kernel, product: Product) -> Routine:
    return _IntegerProduct(code, kernel, product).routine()


class _IntegerProduct:
    def __init__(self, code: Frame, kernel: Kernel, product: Product) -> None:
        self._code, self._left = code, product.left
        self._frame = frame = PackedFrame(code, kernel, product, tile_rows=CodeDot.tile_rows(code.isa))
        self._layout, self._tile, self._entries = frame.layout, frame.tile, entries_for(frame.layout)
        self._dot = CodeDot(code, frame.layout.bits)

    def routine(self) -> Routine:
        frame, layout = self._frame, self._layout
        frame.divide(_BLOCK_ROWS, layout.depth * layout.columns // (6 * self._tile.lanes))
        for is_single, panels in frame.strips(few=1):
            (self._single_row if is_single else self._many_rows)(panels)
        return frame.routine("int8")

    def _single_row(self, panels: list[Value]) -> None:
        """Take the panels in turn, so that the weights are one stream from the first to the last."""
        code, lanes = self._code, self._tile.lanes
        for number, panel in enumerate(panels):
            totals = [code.constant(0, "float", lanes)] * (PANEL // lanes)
            for block, run, weights in self._runs([panel], totals):
                terms = self._terms(block, [self._entry(run, 0)], weights)
                totals[:] = [code.binary("fadd", total, term) for total, term in zip(totals, terms, strict=True)]
            code.store(code.joined(totals), self._frame.sums_of(self._frame.first), number * PANEL)

    def _many_rows(self, panels: list[Value]) -> None:
        code, frame, tile = self._code, self._frame, self._tile
        with code.loop(frame.first, frame.stop) as row:
            code.store(code.constant(0, "float", tile.columns), frame.sums_of(row))
        steps = self._dot.planes * self._entries.run // 4
        staged = code.stack("i32", steps * tile.columns)
        whole = frame.stop - (frame.stop - frame.first) % tile.rows

        def staged_weights(step: int) -> list[Value]:
            return [code.load(staged, "i32", step * tile.columns + at, tile.lanes) for at in self._lanes]

        for block, run, weights in self._runs(panels, []):
            for step in range(steps):
                for at, each in zip(self._lanes, weights(step), strict=True):
                    code.store(each, staged, step * tile.columns + at)
            for first, stop, height in ((frame.first, whole, tile.rows), (whole, frame.stop, 1)):
                with code.loop(first, stop, height) as row:
                    totals, entry = frame.sums_of(row), self._entry(run, row)
                    entries = [code.offset(entry, "i8", r * self._entries.size) for r in range(height)]
                    for i, term in enumerate(self._terms(block, entries, staged_weights)):
                        total = code.load(totals, "float", i * tile.lanes, tile.lanes)
                        code.store(code.binary("fadd", total, term), totals, i * tile.lanes)

    @property
    def _lanes(self) -> range:
        return range(0, self._tile.columns, self._tile.lanes)

    def _entry(self, run: Index, row: Index) -> Value:
        code = self._code
        return code.offset(code.address(self._left.buffer), "i8", code.dot([run, row, 0], self._left.address.strides))

    def _runs(
        self, panels: list[Value], carry: list[Value]
    ) -> Iterator[tuple[_Block, Index, Callable[[int], list[Value]]]]:
        """Loop over a strip's runs. Gives each one's block, its number, and a function from a step to its weights."""
        code, frame, layout = self._code, self._frame, self._layout
        count, words = layout.block // self._entries.run, self._entries.run * layout.bits // 32 * PANEL
        with code.loop(0, layout.blocks, carry=carry) as number:
            record, zero_points = number * layout.record_words, []
            if not isinstance(layout.zero_point, int):
                stored = frame.vectors(panels, record + layout.zero_points_start, layout.zero_point)
                zero_points = [code.convert("zext", each, "i32") for each in stored]
            block = _Block(frame.floats(panels, record, layout.floats), zero_points)
            with code.loop(0, count, carry=carry) as run:
                start = record + layout.codes_start + run * words
                frame.fetch_ahead(panels, start, words + layout.codes_start)
                yield block, number * count + run, self._unpacker(panels, start)

    def _unpacker(self, panels: list[Value], start: Index) -> Callable[[int], list[Value]]:
        loaded: dict[int, list[Value]] = {}

        def weights(step: int) -> list[Value]:
            word, field = divmod(step, self._dot.fields)
            if word not in loaded:
                loaded[word] = self._frame.vectors(panels, start + word * PANEL, UINT32)
            return [self._dot.field(each, field) for each in loaded[word]]

        return weights

    def _terms(self, block: _Block, entries: Sequence[Value], weights: Callable[[int], list[Value]]) -> Iterator[Value]:
        """Yield what one run adds to each vector of each row."""
        code, run, lanes = self._code, self._entries.run, self._tile.lanes
        tails = [code.offset(entry, "i8", run) for entry in entries]

        def correction(row: int, vector: int) -> Value:
            total = code.splat(code.load(tails[row], "i32", 1), lanes)
            return code.binary("mul", block.zero_points[vector], total) if block.zero_points else total

        sums = self._dot.sums(entries, run // 4, weights, correction, len(block.scales))
        for tail in tails:
            unit = code.load(tail, "float")
            for scale in block.scales:
                yield code.binary("fmul", code.convert("sitofp", next(sums), "float"), code.binary("fmul", unit, scale))
