"""The right operand of a matrix product, laid out in panels as a tile reads it.

A panel is `[steps][columns][group]`: for each dot, one 32-bit word for each of the tile's columns. More exactly it
is `[depth / run][columns][run]`, since some of Arm's dots take less or more than a word of a column at a time.

Constant panels are packed once, and start with a word for each column that its sums begin from. Others are packed by
the kernel.
"""

from __future__ import annotations

import math

import numpy as np

from ulna.backends.cpu_acc.codegen import elements
from ulna.backends.cpu_acc.codegen.arithmetic import storage_of
from ulna.backends.cpu_acc.codegen.frame import Frame
from ulna.backends.cpu_acc.templates.matmul.tiles import Tile
from ulna.ir.dims import Dim
from ulna.ir.scalar.dtypes import FLOAT16, UINT8, Array, DType, bfloat16
from ulna.native.aligned import aligned_zeros
from ulna.native.ir_builder import Index, Value


def pack_constant(weights: Array, initial: Array, tile: Tile) -> Array:
    """Pack `[batch, depth, columns]` weights and `[batch, columns]` initial sums.

    The last panel slides back to end with the columns.
    """
    batch, depth, columns = weights.shape
    if tile.dot.is_rounded:
        weights = weights.astype(FLOAT16 if tile.dot.is_half else bfloat16()).view(tile.dot.right)
    group, run, width = tile.dot.group, tile.dot.run, min(tile.columns, columns)
    steps, starts = tile.dot.steps(depth), range(0, columns, tile.columns)
    assert isinstance(steps, int)
    shape = batch, len(starts), 1 + steps, tile.columns, group
    packed = aligned_zeros(math.prod(shape) * tile.dot.right.itemsize).view(tile.dot.right).reshape(shape)
    for panel, start in enumerate(starts):
        start = min(start, columns - width)
        packed[:, panel, 0].view(tile.dot.total)[:, :width, 0] = initial[:, start : start + width]
        runs = packed[:, panel, 1:].reshape(batch, steps * group // run, tile.columns, run)
        for member in range(run):
            rows = weights[:, member::run, start : start + width]
            runs[:, : rows.shape[1], :width, member] = rows - tile.dot.offset if tile.dot.offset else rows
    if tile.dot.is_paired:
        excess = np.einsum("bpscg,bpscg->bpc", packed[:, :, 1::2], packed[:, :, 2::2], dtype=tile.dot.total)
        packed[:, :, 0].view(tile.dot.total)[..., 0] -= excess
    return packed.reshape(-1).view(UINT8)


def pack_panel(
    code: Frame,
    tile: Tile,
    panel: Value,
    source: Value,
    dtype: DType,
    depth: Dim,
    strides: tuple[Dim, Dim],
    width: Index,
) -> None:
    """Packs `depth` rows of `width` columns. Columns beyond those, which no result uses, repeat the last."""
    group, run, element = tile.dot.group, tile.dot.run, storage_of(tile.dot.right)
    row_stride, column_stride = strides

    def widened(x: Value) -> Value:
        return code.convert("sext", x, element)

    def whole_rows() -> None:
        with code.loop(0, code.size(depth // run)) as step:
            firsts = [(step * run + member) * code.size(row_stride) for member in range(run)]
            rows = [elements.load_strided(code, source, dtype, first, column_stride, tile.columns) for first in firsts]
            words = code.joined([code.splat(widened(row), tile.columns) for row in rows])
            order = [member * tile.columns + column for column in range(tile.columns) for member in range(run)]
            code.store(code.shuffle(words, order), panel, step * (tile.columns * run))

    def single_elements(start: Dim) -> None:
        with (
            code.loop(code.size(start), code.size(-(-depth // group) * group)) as row,
            code.loop(0, tile.columns) as column,
        ):
            inside = [code.minimum(row, code.size(depth - 1)), code.minimum(column, width - 1)]
            x = widened(code.load(source, storage_of(dtype), code.dot(inside, strides)))
            x = code.select(code.compare("slt", row, code.size(depth)), x, code.constant(0, element))
            code.store(x, panel, (row // run * tile.columns + column) * run + row % run)

    for is_full in (
        [width == tile.columns] if isinstance(width, int) else code.either(code.compare("eq", width, tile.columns))
    ):
        if is_full:
            whole_rows()
        if not is_full or depth % group != 0:
            single_elements(depth // run * run if is_full else 0)
