"""The template for elementwise work that reads some operand across its rows, as a transpose does.

The space is cut into tiles, over its last axis and the one along which that operand is contiguous. A tile of the
operand is transposed in registers onto the stack, and the kernel's rows are computed from there. So both sides move
whole cache lines. A task is a range of strips, each a row of tiles. At a ragged edge the last tile slides back.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from ulna.backends.cpu_acc.codegen import elements
from ulna.backends.cpu_acc.codegen.arithmetic import lowered, storage_of
from ulna.backends.cpu_acc.codegen.elements import Point
from ulna.backends.cpu_acc.codegen.frame import Frame, Routine
from ulna.backends.cpu_acc.codegen.vectors import transposed
from ulna.compiler.fusion.affine import Affine
from ulna.compiler.fusion.kernels import Kernel, View, as_view, has_fold, map_indices, parts_of
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.ir.scalar import Expr
from ulna.ir.scalar.dtypes import BOOL
from ulna.native.ir_builder import Index, Value

_SIDE = 16
"""A cache line of floats."""

_LEAST_SIDE = 4
_STRIP_COLUMNS = 256
"""The strips of so many columns are taken together, so that the pages which they read stay in the TLB."""


@dataclass(frozen=True)
class Tiling:
    """A kernel whose last two axes are cut into tiles. `across` are the loads that are contiguous down a column."""

    kernel: Kernel
    across: dict[Expr, View]
    sides: tuple[int, int]

    @property
    def shortfall(self) -> Dim:
        """A size that is 0 in the runs where a whole tile fits."""
        (rows, columns), (height, width) = self.kernel.shape[-2:], self.sides
        return dims.maximum(dims.maximum(height - rows, width - columns), 0)


def tiling_of(kernel: Kernel) -> Tiling | None:
    """Find how to tile a kernel, or return None if it has no operand that would gain."""
    shape = kernel.shape
    if len(shape) < 2 or has_fold(kernel.expr) or kernel.target.address.strides[-1] != 1:
        return None
    for down in reversed(range(len(shape) - 1)):
        height, width = (_side(shape[axis]) for axis in (down, -1))
        if min(height, width) >= _LEAST_SIDE and _loads_across(kernel, down):
            axes = [*(axis for axis in range(len(shape) - 1) if axis != down), down, len(shape) - 1]
            target = View(kernel.target.buffer, tuple(shape[i] for i in axes), kernel.target.address.transposed(axes))
            moved = replace(
                kernel, target=target, expr=map_indices(kernel.expr, partial(Affine.transposed, order=axes))
            )
            return Tiling(moved, _loads_across(moved, -2), (height, width))
    return None


def _side(size: Dim) -> int:
    return 1 << min(max(dims.bounds(size)[1], 1), _SIDE).bit_length() - 1


def _loads_across(kernel: Kernel, down: int) -> dict[Expr, View]:
    views = {load: as_view(load, kernel.shape) for load in parts_of(kernel.expr, "load")}
    return {
        load: view
        for load, view in views.items()
        if view and load.dtype != BOOL and view.address.strides[down] == 1 and _is_long(view.address.strides[-1])
    }


def _is_long(stride: Dim) -> bool:
    return max(map(abs, dims.bounds(stride))) > _LEAST_SIDE


def transposing_routine(code: Frame, tiling: Tiling, parts: Dim) -> Routine:
    kernel, (height, width) = tiling.kernel, tiling.sides
    *outer, rows, columns = kernel.shape
    expr = lowered(kernel.expr, code.isa)
    grid = [*outer, dims.ceil_div(columns, _STRIP_COLUMNS), dims.ceil_div(rows, height)]
    parts = dims.minimum(parts, dims.product(grid))
    tiles = {load: code.stack(storage_of(load.dtype), height * width) for load in tiling.across}
    with code.loop(*code.share(code.task, parts, dims.product(grid))) as strip:
        *place, block, band = code.unravel(strip, grid)
        top, first = code.minimum(band * height, code.size(rows - height)), block * _STRIP_COLUMNS
        with code.loop(first, code.minimum(first + _STRIP_COLUMNS, code.size(columns)), width) as at:
            left = code.minimum(at, code.size(columns - width))
            for load, view in tiling.across.items():
                _stage(code, view, [*place, top, left], tiling.sides, tiles[load])
            with code.loop(0, height) as row:
                point = Point([*place, top + row, left], width)
                for load, tile in tiles.items():
                    point.known[load] = code.load(tile, storage_of(load.dtype), row * width, width)
                elements.store(code, elements.evaluate(code, expr, point), kernel.target, point)
    return Routine(kernel.label, code, parts)


def _stage(code: Frame, view: View, corner: Sequence[Index], sides: tuple[int, int], tile: Value) -> None:
    """Copy a tile of an operand to the stack, in the kernel's order, by squares that a register is as wide as."""
    (height, width), dtype, stride = sides, view.buffer.dtype, code.size(view.address.strides[-1])
    side = min(height, width, max(4 * code.isa.lanes // dtype.itemsize, 2))
    element = storage_of(dtype)
    start = code.offset(code.address(view.buffer), element, code.at(view.address, Point(corner)))
    with code.loop(0, width, side) as left, code.loop(0, height, side) as top:
        square = [code.load(start, element, (left + i) * stride + top, side) for i in range(side)]
        for i, row in enumerate(transposed(code, square)):
            code.store(row, tile, (top + i) * width + left)
