"""The right operand of a matrix product, as vectors of words from four adjacent columns.

Constant weights are packed as `[batch][words][columns]`, with zeros up to whole steps and whole teams.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ulna.backends.gpu_acc.codegen.dots import VECTOR, Dot
from ulna.backends.gpu_acc.codegen.elements import Lanes, is_aligned, load_run, widened
from ulna.backends.gpu_acc.codegen.source import Index, KernelBuilder
from ulna.backends.gpu_acc.templates.schedules import BuildContext
from ulna.compiler.fusion.kernels import Buffer, View, constant_buffer
from ulna.ir import dims
from ulna.ir.scalar.dtypes import INT8, INT32, INT64, Array


@dataclass(frozen=True)
class _Packed:
    """Packed weights.

    Integers that had a zero point may not fit signed bytes, so each column is stored less its shift.
    """

    words: Buffer
    shifts: Array | None = None
    totals: Array | None = None


class Columns:
    """Loads the right operand.

    `matrices` is `[batch..., depth, columns]`, and will be read up to a multiple of `step` words.
    """

    def __init__(self, context: BuildContext, code: KernelBuilder, matrices: View, dot: Dot, step: int) -> None:
        self._code, self._view, self._dot, self._step = code, matrices, dot, step
        depth, count = matrices.shape[-2:]
        self.words = dims.round_up(dims.ceil_div(depth, dot.group), step)
        self.count = dims.round_up(count, dot.team[1] * dot.lanes)
        self._packed = None
        if (weights := matrices.array) is not None:
            key = matrices, dot.team, dot.group, self.words
            self._packed = context.packed(
                key, lambda: _pack(weights, dot, dims.bounds(self.words)[1], dims.bounds(self.count)[1])
            )

    def corrections(self, signed_zero: int, bias: Array | None) -> tuple[Buffer, Buffer | None]:
        """Return what each sum of bytes gains, and by what it gains the sum of its row. Both are `[batch][columns]`."""
        assert self._packed is not None
        totals, shifts = self._packed.totals, self._packed.shifts
        assert totals is not None
        if shifts is not None:
            totals = totals + shifts * (self.words * self._dot.group)
        gains = -signed_zero * totals
        if bias is not None:
            gains[:, : self._view.shape[-1]] += bias.reshape(-1, dims.bounds(self._view.shape[-1])[1])
        return constant_buffer(gains.astype(INT32)), None if shifts is None else constant_buffer(shifts.astype(INT32))

    def vector(self, batch: Index, word: Index, column: Index) -> Lanes:
        code = self._code
        if self._packed is None:
            return self._unpacked(batch, word, column)
        buffer = self._packed.words
        values = load_run(
            code, code.argument(buffer), code.type_of(buffer.dtype), self._at(batch, word, column), VECTOR
        )
        return values if code.type_of(buffer.dtype) == self._dot.word else widened(code, values, buffer.dtype)

    def pointer(self, batch: Index, word: Index, column: Index) -> str:
        """Return the address of a vector of packed weights."""
        assert self._packed is not None
        return f"{self._code.argument(self._packed.words)} + {self._at(batch, word, column)}"

    def _at(self, batch: Index, word: Index, column: Index) -> Index:
        return (batch * self._code.size(self.words) + word) * self._code.size(self.count) + column

    def vectors(self, batch: Index, word: Index, words: int, column: Index) -> list[Lanes]:
        """Load the vectors of adjacent words, none beyond the last. A transposed matrix is loaded down its columns."""
        code, view = self._code, self._view
        (*batch_shape, _, count), (*strides, down, across) = view.shape, view.address.strides
        if self._packed is not None or down != 1 or not is_aligned(words, [view.address.offset, *strides, across]):
            return [self.vector(batch, word + each, column) for each in range(words)]
        start = code.named(code.dot(code.unravel(batch, batch_shape), strides, view.address.offset) + word)
        pointer, dtype, runs = code.argument(view.buffer), view.buffer.dtype, []
        for lane in range(VECTOR):
            at = column + lane if is_aligned(VECTOR, [count]) else code.below(column + lane, count)
            raw = load_run(code, pointer, code.type_of(dtype), start + at * code.size(across), words)
            runs.append(widened(code, raw, dtype))
        return [list(each) for each in zip(*runs, strict=True)]

    def _unpacked(self, batch: Index, row: Index, column: Index) -> Lanes:
        """Load a vector of a matrix that is no constant.

        Columns beyond the last repeat it, and rows beyond the last are zeros.
        """
        code, view = self._code, self._view
        (*batch_shape, depth, count), (*strides, last) = view.shape, view.address.strides
        pointer, element = code.argument(view.buffer), code.type_of(view.buffer.dtype)
        start = code.named(code.dot([*code.unravel(batch, batch_shape), row], strides, view.address.offset))
        values = [code.let(self._dot.word, 0) for _ in range(VECTOR)]
        with code.when("" if is_aligned(self._step, [depth]) else f"{row} < {code.size(depth)}"):
            if last == 1 and is_aligned(VECTOR, [view.address.offset, *strides, count]):
                raw = load_run(code, pointer, element, start + column, VECTOR)
            else:
                places = (code.below(column + lane, count) * code.size(last) for lane in range(VECTOR))
                raw = [f"{pointer}[{start + place}]" for place in places]
            code.assign(values, widened(code, raw, view.buffer.dtype))
        return values


def _pack(weights: Array, dot: Dot, words: int, count: int) -> _Packed:
    depth, columns = weights.shape[-2:]
    weights = weights.reshape(int(np.prod(weights.shape[:-2])), depth, columns)
    shifts = totals = None
    if dot.total == "int":
        margin = [(0, 0), (0, count - columns)]
        if weights.dtype != INT8:
            shifts = weights.min(axis=1, initial=2**15 - 1) + INT64.type(128)
            weights, shifts = (weights - shifts[:, None]).astype(INT8), np.pad(shifts, margin)
        totals = np.pad(weights.sum(axis=1, dtype=INT64), margin)
    if weights.shape[1:] != (words * dot.group, count):
        weights = np.pad(weights, [(0, 0), (0, words * dot.group - depth), (0, count - columns)])
    if dot.group > 1:
        grouped = weights.reshape(len(weights), words, dot.group, count).swapaxes(-1, -2)
        weights = np.ascontiguousarray(grouped).view(INT32)[..., 0]
    return _Packed(constant_buffer(dot.arranged(weights)), shifts, totals)
