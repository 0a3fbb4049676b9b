"""The template for matrix products, and for convolutions as products of pixels by weights.

An item is a register tile of a few rows by four columns, fed by 128-bit loads through the cache. Items are ordered
so that neighbours share both operands. Where there are too few to fill the device, helpers split each sum, and add
up their parts in local memory.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ulna import dims
from ulna.backends.gpu_acc import operands
from ulna.backends.gpu_acc.device import Limits
from ulna.backends.gpu_acc.elements import Epilogue, Lanes, load_run
from ulna.backends.gpu_acc.operands import COLUMNS, Left
from ulna.backends.gpu_acc.schedules import Workshop
from ulna.backends.gpu_acc.source import Index, Routine, Source, all_of
from ulna.dims import Dim
from ulna.fusion.affine import Affine
from ulna.fusion.kernels import Buffer, Kernel, Product
from ulna.fusion.products import as_matrices, is_pointwise, split_bias
from ulna.ir import ops
from ulna.scalar.dtypes import FLOAT32

_NEIGHBOURS = 8
"""Tiles side by side before the next rows begin: 128 bytes of the right operand, which is one cache line."""

_STEPS_PER_HELPER = 2


@dataclass(frozen=True)
class Direct:
    rows: int

    def routines(self, shop: Workshop, *kernels: Kernel) -> list[Routine]:
        (kernel,) = kernels
        assert kernel.product
        return [_Gemm(Source(shop.limits, kernel.target.buffer), kernel, kernel.product, self.rows).routine()]


def schedules(kernel: Kernel, limits: Limits) -> list[Direct]:
    return [Direct(4), Direct(2), Direct(1)]


class _Gemm:
    def __init__(self, code: Source, kernel: Kernel, product: Product, rows: int) -> None:
        self.code, self.kernel, self.product = code, kernel, product
        self.right, self.row_shape = as_matrices(product, kernel.shape)
        *self.batch_shape, self.depth, self.columns = self.right.shape
        self.count = dims.product(self.row_shape)
        self.window = product.op.window if isinstance(product.op, ops.Conv) else None
        self.taps = self.window.size if self.window else ()
        self.run = product.right.shape[-2] if self.window else self.depth
        weights = self.right.array
        self.left = Left(code, product, self.run, as_bytes=weights is not None and weights.dtype != FLOAT32)
        self.packed = None
        if weights is not None:
            kernel, bias = split_bias(kernel)
            self.packed = operands.pack(weights, bias, self.left, math.prod(self.taps))
        self.epilogue = Epilogue(code, kernel)
        self.rows = min(rows, dims.bounds(self.count)[1])

    def routine(self) -> Routine:
        code, left = self.code, self.left
        column_tiles = dims.ceil_div(self.columns, COLUMNS)
        across = _neighbours(column_tiles)
        space = [
            dims.product(self.batch_shape),
            dims.ceil_div(column_tiles, across),
            dims.ceil_div(self.count, self.rows),
            across,
        ]
        items = dims.product(space)
        has_room = 4 * self.rows * COLUMNS * code.limits.largest_group <= code.limits.local_bytes
        helpers = code.helpers_to_fill(items, left.words // (left.step * _STEPS_PER_HELPER)) if has_room else 1

        item, may_store = code.begin(items, helpers)
        batch, block, row_tile, beside = (code.named(each) for each in code.unravel(item, space))
        first, column = code.named(row_tile * self.rows), code.named((block * across + beside) * COLUMNS)
        if column_tiles % across != 0:
            may_store = all_of(may_store, code.let("bool", f"{column} < {code.size(self.columns)}"))
            column = code.named(f"min({column}, {code.size((column_tiles - 1) * COLUMNS)})")
        sums = self._multiply(batch, first, column)
        if code.helpers == 1:
            for r, line in enumerate(sums):
                self._finish(line, batch, first + r, column, may_store)
        else:
            self._add_parts_and_finish(sums, batch, first, column, may_store)

        name = f"{type(self.product.op).__name__.lower()} {self.product.left.buffer.dtype}"
        sizes = f"{space[0]} x [{self.count}, {self.depth}] x {self.columns}".removeprefix("1 x ")
        return code.routine(f"{name} {sizes}", self.kernel)

    def _multiply(self, batch: Index, first: Index, column: Index) -> list[Lanes]:
        """This work-item's share of its tile's sums, row by row. A tile that overhangs the last row repeats it."""
        code, left, shifts = self.code, self.left, self.packed and self.packed.shifts
        is_even = self.count % self.rows == 0
        rows = [first + r if is_even else f"min({first + r}, {code.size(self.count)} - 1)" for r in range(self.rows)]
        origins = [self._origin(batch, code.named(row)) for row in rows]
        sums = [[code.let(left.type, 0) for _ in range(COLUMNS + bool(shifts))] for _ in rows]
        with contextlib.ExitStack() as loops:
            tap = [loops.enter_context(code.loop(0, size)) for size in self.taps]
            runs = [self._run_at(start, corner, tap) for start, corner in origins]
            tap_number = code.dot(tap, [math.prod(self.taps[axis + 1 :]) for axis in range(len(tap))])
            start, step = code.helper * left.step, code.helpers * left.step
            with code.loop(start, code.size(left.words), step) as word:
                values = [left.load(start, word, is_inside) for start, is_inside in runs]
                for i in range(left.step):
                    weights = self._weights(batch, tap_number * code.size(left.words) + word + i, column)
                    for line, value in zip(sums, values, strict=True):
                        for total, weight in zip(line, [*weights, "0x01010101"], strict=False):
                            code.do(f"{total} = {left.multiply_add(value[i], weight, total)};")
        if not shifts:
            return sums
        factors = self._by_column(shifts, batch, column)
        return [
            [f"({total} + {factor} * {line[-1]})" for total, factor in zip(line, factors, strict=False)]
            for line in sums
        ]

    def _origin(self, batch: Index, row: Index) -> tuple[Index, list[Index]]:
        """The address of a row's first run, and the position of its window's corner, which may be in the padding."""
        code, window, address = self.code, self.window, self.product.left.address
        strides = address.strides[len(address.strides) - 1 - len(self.row_shape) : -1]
        batch_strides = (self.run,) if window else address.strides[: len(self.batch_shape)]
        base = code.dot(code.unravel(batch, self.batch_shape), batch_strides, address.offset)
        flat = Affine(0, strides).reshaped(self.row_shape, (self.count,)) if is_pointwise(self.product) else None
        if flat is not None:
            return code.named(base + code.dot([row], flat.strides)), []
        pixel = code.unravel(row, self.row_shape)
        if window is None:
            return code.named(base + code.dot(pixel, strides)), []
        axes = zip(pixel[1:], window.strides, window.before, strict=True)
        corner = [code.named(at * stride + code.size(-before)) for at, stride, before in axes]
        return code.named(base + code.dot([pixel[0], *corner], strides)), corner

    def _run_at(self, origin: Index, corner: Sequence[Index], tap: Sequence[Index]) -> tuple[Index, str]:
        """Where a tap's run starts, and the condition that it is inside the input."""
        code, window, left = self.code, self.window, self.product.left
        if window is None or not corner:
            return origin, ""
        shifts = [at * dilation for at, dilation in zip(tap, window.dilations, strict=True)]
        start = origin + code.dot(shifts, left.address.strides[1:-1])
        lengths = [(axis, length) for axis, length in enumerate(left.shape[1:-1]) if window.may_overhang(axis, length)]
        if not lengths:
            return code.named(start), ""
        tests = (f"(uint){corner[axis] + shifts[axis]} < (uint){code.size(length)}" for axis, length in lengths)
        is_inside = code.let("bool", all_of(*tests))
        return code.named(f"{is_inside} ? {start} : {code.size(left.address.offset)}"), is_inside

    def _weights(self, batch: Index, word: Index, column: Index) -> Lanes:
        code = self.code
        if self.packed is None:
            return operands.load_unpacked(code, self.right, code.unravel(batch, self.batch_shape), word, column)
        return self._by_column(
            self.packed.weights, batch * code.size(math.prod(self.taps) * self.left.words) + word, column
        )

    def _by_column(self, buffer: Buffer, row: Index, column: Index) -> Lanes:
        at = row * self.code.size(dims.round_up(self.columns, COLUMNS)) + column
        return load_run(self.code, self.code.argument(buffer), self.left.type, at, COLUMNS, aligned=True)

    def _add_parts_and_finish(
        self, sums: list[Lanes], batch: Index, first: Index, column: Index, may_store: str
    ) -> None:
        """Each helper takes some of the tile's rows."""
        code, vector = self.code, f"{self.left.type}{COLUMNS}"
        shared = code.shared(vector, self.rows)
        for r, line in enumerate(sums):
            code.do(f"{shared}[{code.seat(code.helper, r)}] = ({vector})({', '.join(line)});")
        code.barrier()
        with code.loop(code.helper, self.rows, code.helpers) as row:
            total = code.let(vector, 0)
            with code.loop(0, code.helpers) as other:
                code.do(f"{total} += {shared}[{code.seat(other, row)}];")
            self._finish([f"{total}.s{lane}" for lane in range(COLUMNS)], batch, first + row, column, may_store)

    def _finish(self, sums: Lanes, batch: Index, row: Index, column: Index, may_store: str) -> None:
        code = self.code
        with code.when(may_store, "" if self.count % self.rows == 0 else f"{row} < {code.size(self.count)}"):
            if self.packed and self.packed.initial:
                initial = self._by_column(self.packed.initial, batch, column)
                sums = [f"{total} + {each}" for total, each in zip(sums, initial, strict=True)]
            sums = [code.let(self.left.type, each) for each in sums]
            if self.window:
                self.epilogue.finish(sums, row, column, self.columns, start=batch * code.size(self.columns))
            else:
                self.epilogue.finish(sums, batch * code.size(self.count) + row, column, self.columns)


def _neighbours(column_tiles: Dim) -> int:
    if not isinstance(column_tiles, int):
        return _NEIGHBOURS
    return column_tiles if column_tiles < 2 * _NEIGHBOURS else _NEIGHBOURS
