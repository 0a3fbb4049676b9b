"""The left operand of a matrix product: rows of 32-bit words that a tile can read in order.

Rows that are already so are read where they lie. Others are staged in scratch, a block at a time: widened for the
dot instruction, and, for a convolution, gathered from the pixels under the window.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from ulna.backends.cpu_acc.codegen.arithmetic import storage_of
from ulna.backends.cpu_acc.codegen.frame import Frame, best_width
from ulna.backends.cpu_acc.target import amx
from ulna.backends.cpu_acc.target.dots import row_excess
from ulna.backends.cpu_acc.target.isa import Dot
from ulna.backends.cpu_acc.templates.matmul.operands import converted, staged_zero_point, takes_as_stored
from ulna.backends.cpu_acc.templates.matmul.tiles import Row
from ulna.compiler.fusion.affine import Affine
from ulna.compiler.fusion.kernels import Product
from ulna.compiler.fusion.products import is_pointwise
from ulna.ir import dims, ops
from ulna.ir.dims import Dim, Shape
from ulna.native.ir_builder import Index, Value

_UNROLLED_RUNS = 7
"""A window of up to this many runs is copied without a loop, which matters where each run is a few elements."""


def ready_rows(
    code: Frame, dot: Dot, address: Callable[[Index], Value], first: Index, stop: Index, capacity: Dim, words: Dim
) -> Callable[[Index], Row]:
    """A function from a row's number to the row. If the dot has an excess, that of each row is worked out first."""
    if not dot.has_excess:
        return lambda row: Row(address(row))
    assert isinstance(words, int)
    excesses = code.scratch(4 * capacity)
    with code.loop(first, stop) as row:
        code.store(row_excess(code, dot, address(row), words), excesses, row - first)
    return lambda row: Row(address(row), code.load(excesses, "i32", row - first))


class Rows:
    """Finds or stages the rows of a left operand.

    `shape` is the axes that number the rows. Batches come before them, or for a convolution are its groups.
    """

    def __init__(self, code: Frame, product: Product, dot: Dot, batch_shape: Shape, shape: Shape) -> None:
        self._code, self._product, self._dot = code, product, dot
        self._batch_shape, self._shape = batch_shape, shape
        self._words = dims.round_up(dot.steps(product.depth), code.isa.lanes if dot.has_excess else 1)
        self._dtype = product.left.buffer.dtype
        op, address = product.op, product.left.address
        self._window = op.window if isinstance(op, ops.Conv) else None
        self._run = product.right.shape[-2] if self._window else product.depth
        strides = address.strides[len(address.strides) - 1 - len(shape) : -1]
        self._batch_strides = (self._run,) if self._window else address.strides[: len(batch_shape)]
        self._strides = strides
        flat = Affine(0, strides).reshaped(shape, (dims.product(shape),)) if is_pointwise(product) else None
        self._row_stride = flat.strides[0] if flat else None
        is_ready = (
            flat is not None and takes_as_stored(dot, self._dtype) and product.depth % dot.group == 0 and not dot.offset
        )
        if dot.is_tiled:  # it reads whole registers, so it must find that many rows and steps
            is_ready &= self._words * dot.group == product.depth and dims.bounds(dims.product(shape))[0] >= amx.SIDE
        # Rows that are a large power of two apart would fall in the same few sets of the cache.
        self._staged_words = self._words + 16 * (dot.is_tiled and self._words % 256 == 0)
        self.is_staged = not is_ready and product.depth != 0
        self.is_dense = is_ready and self._row_stride == product.depth
        """Whether the rows are read where they lie, one straight after another."""

    @property
    def stride(self) -> Dim:
        """The bytes from one row to the next, once they are ready."""
        return 4 * self._staged_words if self.is_staged else (self._row_stride or 0) * self._dtype.itemsize

    def block(self, batch: Index, first: Index, stop: Index, capacity: Dim) -> Callable[[Index], Row]:
        """Makes rows `first` to `stop` ready, and gives a function from such a row's number to the row."""
        code, left, element = self._code, self._product.left, storage_of(self._dtype)
        start = code.dot(code.unravel(batch, self._batch_shape), self._batch_strides, left.address.offset)
        source = code.offset(code.address(left.buffer), element, start)
        if not self.is_staged:
            return lambda row: Row(code.offset(source, element, row * code.size(self._row_stride or 0)))
        scratch = code.scratch(capacity * self.stride)

        def staged(row: Index) -> Value:
            return code.offset(scratch, "i32", (row - first) * code.size(self._staged_words))

        for row, place in self._places(first, stop):
            # What follows a row meets weights of zero, but would count towards an excess, and might be a NaN.
            if (self._dot.has_excess or self._dot.is_rounded) and self._words * self._dot.group != self._product.depth:
                spare = code.isa.lanes if self._dot.has_excess or self._dot.is_tiled else self._dot.height
                code.store(code.constant(0, "i32", spare), staged(row), code.size(self._words - spare))
            if self._row_stride is not None:
                self.copy(staged(row), 0, source, row * code.size(self._row_stride), self._run)
            elif self._window is None:
                self.copy(staged(row), 0, source, code.dot(place, self._strides), self._run)
            else:
                self._gather(self._window, staged(row), source, place)
        return ready_rows(code, self._dot, staged, first, stop, capacity, self._words)

    def _places(self, first: Index, stop: Index) -> Iterator[tuple[Index, list[Index]]]:
        """A loop over rows, with their coordinates. Those take divisions, so it goes along the last axis in runs."""
        code = self._code
        if self._row_stride is not None:
            with code.loop(first, stop) as row:
                yield row, []
            return
        length = code.size(self._shape[-1])
        with code.loop(first // length, (stop - 1) // length + 1) as line:
            outer, start = code.unravel(line, self._shape[:-1]), line * length
            with code.loop(code.maximum(first - start, 0), code.minimum(stop - start, length)) as along:
                yield start + along, [*outer, along]

    def _gather(self, window: ops.Window, row: Value, source: Value, pixel: Sequence[Index]) -> None:
        code, lengths = self._code, self._product.left.shape[1:-1]
        corner = [
            at * stride - code.size(before)
            for at, stride, before in zip(pixel[1:], window.strides, window.before, strict=True)
        ]
        origin = code.dot([pixel[0], *corner], self._strides)
        tap_strides = [dilation * stride for dilation, stride in zip(window.dilations, self._strides[1:], strict=True)]
        run_strides = [math.prod(window.size[axis + 1 :]) * self._run for axis in range(len(lengths))]
        may_overhang = [axis for axis, length in enumerate(lengths) if window.may_overhang(axis, length)]

        def is_inside(*taps: Sequence[Index]) -> Value:
            inside = code.constant(1, "i1")
            for tap, axis in itertools.product(taps, may_overhang):
                position = corner[axis] + tap[axis] * window.dilations[axis]
                inside = code.binary("and", inside, code.compare("ult", position, code.size(lengths[axis])))
            return inside

        def copy(tap: Sequence[Index], count: Dim) -> None:
            self.copy(row, code.dot(tap, run_strides), source, origin + code.dot(tap, tap_strides), count)

        def tap_by_tap() -> None:
            with contextlib.ExitStack() as loops:
                tap = [loops.enter_context(code.loop(0, size)) for size in window.size]
                for is_real in code.either(is_inside(tap)) if may_overhang else [True]:
                    if is_real:
                        copy(tap, self._run)
                    else:
                        self.copy(row, code.dot(tap, run_strides), None, 0, self._run)

        is_short = isinstance(self._run, int) and self._run < 2 * code.isa.lanes
        if not (is_short and tap_strides[-1] == self._run and math.prod(window.size[:-1]) <= _UNROLLED_RUNS):
            tap_by_tap()
            return
        ends = [0] * len(lengths), [size - 1 for size in window.size]
        for is_whole in code.either(is_inside(*ends)) if may_overhang else [True]:
            if not is_whole:
                tap_by_tap()
                continue
            for outer in itertools.product(*map(range, window.size[:-1])):
                copy([*outer, 0], window.size[-1] * self._run)

    def copy(self, row: Value, to: Index, source: Value | None, at: Index, count: Dim) -> None:
        """Stage a run of elements. Without a source, write what stands for zero."""
        code, element = self._code, storage_of(self._dot.left)
        longest = min(dims.bounds(count)[1], code.isa.lanes * self._dot.group)
        width = best_width(count, 1 << longest.bit_length() - 1, 2)
        if isinstance(count, int) and count % width == 1 and count < 2 * width:
            width = count  # one element costs less than a second vector that overlaps the first
        for column, lanes in code.spans(0, code.size(count), count, width):
            if source is None:
                x = code.number(staged_zero_point(self._product, self._dot), element, lanes)
            else:
                x = converted(
                    code, code.load(source, storage_of(self._dtype), at + column, lanes), self._product, self._dot
                )
            code.store(x, row, to + column)
