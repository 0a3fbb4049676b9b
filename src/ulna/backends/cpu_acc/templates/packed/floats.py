"""Packed weights by float activations. Each weight becomes the very float32 that it stands for.

A row or two take the weights straight from registers. For more, a strip is unpacked to scratch, and the tiles of a
float product pass down it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

from ulna.backends.cpu_acc.codegen.frame import Frame, Routine
from ulna.backends.cpu_acc.codegen.summation import summing
from ulna.backends.cpu_acc.templates.matmul import tile_choice, tiles
from ulna.backends.cpu_acc.templates.packed.frame import PackedFrame
from ulna.compiler.fusion.kernels import Kernel, Product
from ulna.compiler.fusion.summation import PRODUCTS
from ulna.ir import dims
from ulna.ir.packing import PANEL, STRIDE
from ulna.ir.scalar.dtypes import UINT32
from ulna.native.ir_builder import Index, Value

_FEW_ROWS = 2
_BLOCK_BYTES = 256 * 1024
_BLOCK_ROWS = (64, 144)
"""More than in a float product, since each block of rows unpacks the weights again."""

_STREAMS = 4
"""For weights that are floats. On Zen 3 they come half as fast again as one does, and prefetching only slows them."""

_LEAST_SUMS = 4
"""In vectors, for a single row, to hide the latency of a multiply-add."""


def float_routine(code: Frame, kernel: Kernel, product: Product) -> Routine:
    frame = PackedFrame(code, kernel, product, tile_rows=8 if code.isa.lanes == PANEL else 6)
    layout = frame.layout
    most_rows = dims.clamp(_BLOCK_BYTES // (4 * layout.depth), *_BLOCK_ROWS)
    frame.divide(most_rows, layout.depth * layout.columns // (2 * code.isa.lanes))
    for is_few, panels in frame.strips(_FEW_ROWS, streams=1 if layout.bits else _STREAMS):
        (_single_rows if is_few else _tiles)(frame, panels)
    return frame.routine("float32")


def _single_rows(frame: PackedFrame, panels: list[Value]) -> None:
    code, layout, tile = frame.code, frame.layout, frame.tile
    vectors = len(panels) * PANEL // tile.lanes
    with code.loop(frame.first, frame.stop) as row:
        left, sums = _row(frame, row), [code.constant(0, "float", tile.lanes)] * max(vectors, _LEAST_SUMS)
        extents = [layout.blocks, layout.block // STRIDE]
        with summing(code, PRODUCTS, sums, extents, terms=STRIDE) as ((block,), clip):
            unpack = _unpacker(frame, panels, block)
            with code.loop(clip(0), clip(extents[1]), carry=sums) as part:
                for step, weights in enumerate(unpack(part)):
                    x = code.load(left, "float", block * layout.block + part * STRIDE + step)
                    for i, each in enumerate(weights, step * vectors % len(sums)):
                        sums[i] = code.intrinsic("fmuladd", x, each, sums[i])
        for v in range(vectors):
            total = functools.reduce(functools.partial(code.binary, "fadd"), sums[v::vectors])
            code.store(total, frame.sums_of(row), v * tile.lanes)


def _tiles(frame: PackedFrame, panels: list[Value]) -> None:
    code, layout, tile = frame.code, frame.layout, frame.tile
    strip = code.scratch(layout.depth * tile.step_bytes)
    with code.loop(0, layout.blocks) as block:
        unpack = _unpacker(frame, panels, block)
        with code.loop(0, layout.block // STRIDE) as part:
            start = code.offset(strip, "float", (block * layout.block + part * STRIDE) * tile.columns)
            for i, each in enumerate(vector for weights in unpack(part) for vector in weights):
                code.store(each, start, i * tile.lanes)
    zeros = [code.constant(0, "float", tile.lanes)] * tile.vectors
    with code.loop(frame.first, frame.stop, tile.rows) as row:
        for height in tiles.heights(code, tile, tile_choice.shorter_tiles(tile, frame.count), frame.stop - row):
            rows = [tiles.Row(_row(frame, code.minimum(row + i, frame.stop - 1))) for i in range(height)]
            for i, each in enumerate(tiles.multiply(code, tile, zeros, rows, strip, layout.depth, ())):
                code.store(each, frame.sums_of(row), i * tile.lanes)


def _row(frame: PackedFrame, row: Index) -> Value:
    code, left = frame.code, frame.product.left
    return code.offset(
        code.address(left.buffer), "float", code.dot([row, 0], left.address.strides, left.address.offset)
    )


def _unpacker(frame: PackedFrame, panels: list[Value], block: Index) -> Callable[[Index], Iterator[list[Value]]]:
    """Load a block's parameters. Returns a function that yields the strip's weights for each step of a part of it."""
    code, layout, record = frame.code, frame.layout, block * frame.layout.record_words
    part_words = (layout.record_words - layout.codes_start) // (layout.block // STRIDE)

    def start_of(part: Index) -> Index:
        start = record + layout.codes_start + part * part_words
        if layout.bits:
            frame.fetch_ahead(panels, start, part_words + layout.codes_start * (layout.blocks > 1))
        return start

    def floats(part: Index) -> Iterator[list[Value]]:
        start = start_of(part)
        return (frame.floats(panels, start + step * part_words // STRIDE, layout.floats) for step in range(STRIDE))

    if not layout.bits:
        return floats
    scales = frame.floats(panels, record, layout.floats)
    if isinstance(layout.zero_point, int):
        zero_points = [code.constant(layout.zero_point, "float")] * len(scales)
    else:
        zero_points = frame.floats(panels, record + layout.zero_points_start, layout.zero_point)

    def weight(word: Value, shift: int, zero_point: Value, scale: Value) -> Value:
        shifted = code.binary("lshr", word, code.constant(shift, "i32"))
        number = code.convert("sitofp", code.binary("and", shifted, code.constant(2**layout.bits - 1, "i32")), "float")
        return code.binary("fmul", code.binary("fsub", number, zero_point), scale)

    def codes(part: Index) -> Iterator[list[Value]]:
        start = start_of(part)
        for at in range(0, part_words, PANEL):
            columns = list(zip(frame.vectors(panels, start + at, UINT32), zero_points, scales, strict=True))
            for shift in range(0, 32, layout.bits):
                yield [weight(word, shift, zero_point, scale) for word, zero_point, scale in columns]

    return codes
