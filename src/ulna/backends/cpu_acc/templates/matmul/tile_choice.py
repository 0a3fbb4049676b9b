"""Which dot and which shapes of register tile suit a matrix product."""

from __future__ import annotations

from dataclasses import replace

from ulna.backends.cpu_acc.target import amx, by_lane
from ulna.backends.cpu_acc.target.dots import PAIRED_LIMIT
from ulna.backends.cpu_acc.target.isa import Dot, Isa
from ulna.backends.cpu_acc.templates.matmul.tiles import ANY_SIZE, Tile, likely
from ulna.compiler.fusion.kernels import Product
from ulna.compiler.fusion.mixed_precision import fits_float16
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.ir.scalar.dtypes import INT8, Array, is_float

_MOST_ROWS = 8
"""Each row has a pointer, and x86-64 has few registers for them."""

_LEAST_MOVED = 48
"""With a shorter side, summing each row would take about as many instructions as the narrower dots save."""

_LEAST_PAIRED = 24
"""With a shorter side, the corrections of paired dots cost what they save."""

_LEAST_TILED_ROWS, _LEAST_TILED_COLUMNS = 8, 16
_LEAST_TILED_DEPTH = {2: 12, 4: 64}
"""By the elements in a word. A square's sums cost as much to store as vectors would take over a shorter one."""


_FEW_ROWS, _LARGE_WEIGHTS = 64, 192 * 1024
"""Fitted to a Xeon."""

_TOLERABLE_WASTE = 0.01
"""The share of rows that may be computed twice before a shorter tile is worth its code."""

_LATENCY = 8
"""Multiply-adds in flight: two units, four cycles each. A tile with fewer sums waits."""


def choose_dot(isa: Isa, product: Product, weights: Array | None, rows: Dim) -> Dot:
    """Choose the dot for a product, whose `weights` are None unless its right operand is constant."""
    dtype = product.left.buffer.dtype
    if is_float(dtype):
        dot = isa.bfloat_dot
        if dot and weights is not None and (not dot.is_tiled or suits_tile_unit(dot, weights, rows)):
            return dot
        if dot and dot.intrinsic and weights is not None and likely(rows) < _LEAST_TILED_ROWS:
            return replace(dot, is_tiled=False)  # a few rows wait for their weights, and these are half as large
        return isa.half_dot if isa.half_dot and weights is not None and _suits_halves(isa, weights) else isa.float_dot
    # The other dots need sums over each column, to take out the zero point or their excess, and packing makes those.
    if weights is None:
        return isa.word_dot
    if isa.tiled_dot and weights.dtype == INT8 and suits_tile_unit(isa.tiled_dot, weights, rows):
        return replace(isa.tiled_dot, left=dtype)
    if byte_dot := choose_byte_dot(isa, weights, rows):
        return byte_dot
    if isa.saturating_dot and weights.dtype == INT8 and _never_saturates(weights):
        return isa.saturating_dot
    if isa.paired_dot is None or min(weights.shape[-2:]) < _LEAST_PAIRED:
        return isa.word_dot
    return isa.paired_dot if -PAIRED_LIMIT < weights.min() <= weights.max() < PAIRED_LIMIT else isa.word_dot


def _never_saturates(weights: Array) -> bool:
    """Tell whether weights have 7 bits, as quantizers offer for AVX2, so that two products with bytes fit in 16."""
    return int(weights.min(initial=0)) >= -64 and int(weights.max(initial=0)) <= 64


def _suits_halves(isa: Isa, weights: Array) -> bool:
    """Tell whether weights fill a register of float16, and keep their accuracy in it."""
    return weights.shape[-1] >= 2 * isa.lanes and fits_float16(weights)


def choose_byte_dot(isa: Isa, weights: Array, rows: Dim) -> Dot | None:
    """Choose a dot of bytes for weights of `[..., depth, columns]`, or return None if they must be widened."""
    # A dot of matrices wastes half its work on a single row, and would read past a row that ends inside a run.
    matrix = isa.matrix_dot
    dot = matrix if matrix and likely(rows) > 1 and weights.shape[-2] % matrix.run == 0 else isa.byte_dot
    if dot is None or weights.dtype == INT8:
        return dot
    # Weights that had a zero point still span a byte, so they can move back. Widening costs Arm more than x86.
    low, high = int(weights.min(initial=0)), int(weights.max(initial=0))
    is_worth_moving = high - low < 256 and (isa.is_neon or min(weights.shape[-2:]) >= _LEAST_MOVED)
    return replace(dot, offset=max(high - 127, min(low + 128, 0))) if is_worth_moving else None


def suits_tile_unit(dot: Dot, weights: Array, rows: Dim) -> bool:
    """Tell whether a product fills enough of AMX's registers to be faster there."""
    depth, columns = weights.shape[-2:]
    return (
        likely(rows) >= _LEAST_TILED_ROWS and columns >= _LEAST_TILED_COLUMNS and depth >= _LEAST_TILED_DEPTH[dot.group]
    )


def choose_tile(isa: Isa, dot: Dot, rows: Dim, columns: Dim, *, is_long: bool) -> Tile:
    """The shape that wastes least on ragged edges, and has the fewest loads for each multiply.

    If the sums are long, the rows left over get one of the `shorter_tiles`. Otherwise a whole tile overhangs them.
    """
    if dot.is_tiled:
        return Tile(amx.SIDE, amx.SIDE // isa.lanes, isa.lanes, dot)
    width = 1 + dot.is_half  # the vectors of sums in a register
    rows, columns = likely(rows), -(-likely(columns) // width)
    is_fused = dot.intrinsic or (dot.group == 1 and "fma" in isa.features)

    def registers(tile: Tile) -> int:
        if dot.is_paired:
            return tile.rows * tile.vectors + 4  # the right operand stays in memory
        if dot.is_by_lane:
            return tile.rows * tile.vectors + tile.rows + by_lane.streaming_registers(isa, dot)
        return tile.rows * tile.vectors + (tile.vectors if tile.rows > 1 else 1) + (1 if is_fused else 2)

    def step(height: int, vectors: int) -> float:
        if dot.is_by_lane:
            height += -height % dot.height
            return max(height * vectors, _LATENCY) + (height / isa.lanes + vectors) / 2
        extra = height / 2 + vectors / 8 if dot.is_paired else height / 8 + vectors / 3  # estimates of the loads
        return max(height * vectors, height + vectors, _LATENCY) + extra

    def cost(tile: Tile) -> float:
        whole, rest = divmod(rows, tile.rows)
        down = whole * step(tile.rows, tile.vectors) + (
            step(rest if is_long else tile.rows, tile.vectors) if rest else 0
        )
        return down * -(-columns // tile.columns)

    most_vectors = max(1, min(-(-columns // isa.lanes), 8))
    all_rows = range(dot.height, _MOST_ROWS + 1, dot.height)
    shapes = (Tile(r, v, isa.lanes, dot) for r in all_rows for v in range(1, most_vectors + 1))
    best = min((tile for tile in shapes if registers(tile) <= isa.registers), key=cost)
    return replace(best, vectors=best.vectors * width)


def columns_for(isa: Isa, rows: Dim, columns: Dim, weights: Array | None) -> Dim:
    """Return the columns to choose a tile for. A few rows wait for large weights, and then narrow panels are better:
    more threads have their own, and less is read before the first prefetch takes hold.
    """
    is_large = weights is not None and weights.nbytes >= _LARGE_WEIGHTS
    is_narrow = is_large and isa.lanes == 16 and _MOST_ROWS <= likely(rows) <= _FEW_ROWS
    return dims.minimum(columns, 2 * isa.lanes) if is_narrow else columns


def shorter_tiles(tile: Tile, rows: Dim) -> list[int]:
    """The heights, least first, that deserve code of their own for the rows that whole tiles leave over."""
    if likely(rows) != ANY_SIZE:
        rest = likely(rows) % tile.rows
        return [rest] if rest and (tile.rows - rest) / likely(rows) > _TOLERABLE_WASTE else []
    if dims.exact_quotient(rows, tile.rows) is not None:
        return []
    return sorted({1, 2 * tile.rows // 3} - {0, tile.rows})
