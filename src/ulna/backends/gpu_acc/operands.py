"""How a matrix product reads its operands, as 32-bit words.

A word is one float; or four signed bytes, where the weights are constant integers; or else one widened integer.
A *run* is the stretch of the left operand that lies together in memory: a row, or one pixel's channels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ulna import dims
from ulna.backends.gpu_acc.elements import Lanes, is_aligned, load_run
from ulna.backends.gpu_acc.source import Index, Source
from ulna.dims import Dim
from ulna.fusion.kernels import Buffer, Product, View, constant_buffer
from ulna.scalar.dtypes import FLOAT32, INT8, INT32, INT64, UINT8, Array

COLUMNS = 4
"""Of a work-item's tile: one 128-bit load of the right operand."""


class Left:
    def __init__(self, code: Source, product: Product, run: Dim, *, as_bytes: bool) -> None:
        self._code, self._view, self._run = code, product.left, run
        self._dtype = product.left.buffer.dtype
        self.type = "float" if self._dtype == FLOAT32 else "int"
        self.group = 4 if as_bytes else 1
        self.words = dims.ceil_div(run, self.group)
        self._zero_point = product.op.zero_point
        self._is_flipped = as_bytes and self._dtype == UINT8
        self.signed_zero = self._zero_point - 128 * self._is_flipped
        """What stands for zero among the bytes of a word."""
        starts = [product.left.address.offset, *product.left.address.strides[:-1], run]
        self._is_whole = is_aligned(self.group, starts)
        self.step = next((n for n in (4, 2) if is_aligned(n * self.group, starts)), 1)
        """Words in one load."""
        self._is_aligned = self.step > 1
        if run == 3 and not as_bytes:
            self.step = 3

    def load(self, start: Index, word: Index, is_inside: str) -> Lanes:
        """`step` words of the run at `start`. A run that is not inside is zeros, and `start` is then any safe place."""
        code, pointer, element = self._code, self._code.argument(self._view.buffer), self._code.type_of(self._dtype)
        if self.group == 1:
            values = load_run(code, pointer, element, start + word, self.step, aligned=self._is_aligned)
            values = [each if self.type == "float" else f"({each} - {self._zero_point})" for each in values]
            return [code.let(self.type, f"{is_inside} ? {each} : 0") if is_inside else each for each in values]
        if self._is_whole:
            values = load_run(code, f"((global const int*)({pointer} + {start}))", "int", word, self.step, aligned=True)
        else:
            places = [word * 4 + i for i in range(4)]
            picks = (f"{at} < {code.size(self._run)} ? {pointer}[{start + at}] : {self._zero_point}" for at in places)
            values = [code.let("int", f"as_int(({element}4)({', '.join(f'({element})({each})' for each in picks)}))")]
        values = [f"({each} ^ {_repeated(-128)})" if self._is_flipped else each for each in values]
        return [
            code.let("int", f"{is_inside} ? {each} : {_repeated(self.signed_zero)}" if is_inside else each)
            for each in values
        ]

    def multiply_add(self, a: str, b: str, total: str) -> str:
        if self.type == "float":
            return f"fma({a}, {b}, {total})"
        return f"DOT4({a}, {b}, {total})" if self.group == 4 else f"mad24({a}, {b}, {total})"


def _repeated(byte: int) -> str:
    return f"as_int({(byte & 0xFF) * 0x01010101}U)"


@dataclass(frozen=True)
class Packed:
    """Constant weights as `[batch][taps][words][columns]`, with the columns rounded up to whole tiles.

    Each sum also gains `initial`, `[batch][columns]`. Weights that had a zero point may not fit signed bytes: they
    are stored less their column's `shift`, and each sum gains that times the sum of its row's bytes.
    """

    weights: Buffer
    initial: Buffer | None
    shifts: Buffer | None


def pack(weights: Array, bias: Array | None, left: Left, taps: int) -> Packed:
    """From `[batch..., taps * run, columns]`."""
    batches, (depth, columns) = int(np.prod(weights.shape[:-2])), weights.shape[-2:]
    run, margin = depth // taps, -columns % COLUMNS
    weights = weights.reshape(batches, taps, run, columns)
    initial = None if bias is None else np.broadcast_to(bias.reshape(-1, columns), (batches, columns))
    shifts = None
    if left.group == 4:
        moved = np.zeros((batches, columns), INT64)
        if weights.dtype != INT8:
            moved += weights.min(axis=(1, 2), initial=2**15 - 1) + INT64.type(128)
            weights, shifts = weights - moved[:, None, None], moved.astype(INT32)
        padded = taps * (run + -run % 4)
        zeros = left.signed_zero * (weights.sum(axis=(1, 2), dtype=INT64) + moved * padded)
        initial = ((0 if initial is None else initial) - zeros).astype(INT32)
        weights = np.pad(weights.astype(INT8), [(0, 0), (0, 0), (0, -run % 4), (0, 0)])
        weights = np.ascontiguousarray(weights.reshape(batches, taps, -(-run // 4), 4, columns).swapaxes(-1, -2)).view(
            INT32
        )[..., 0]

    def whole_tiles(array: Array) -> Buffer:
        return constant_buffer(np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, margin)]) if margin else array)

    return Packed(whole_tiles(weights), *(None if each is None else whole_tiles(each) for each in (initial, shifts)))


def load_unpacked(code: Source, right: View, batch: Sequence[Index], row: Index, column: Index) -> Lanes:
    """A tile's columns of a right operand that is not constant. Those beyond the last repeat it."""
    pointer, type_, (*_, count) = code.argument(right.buffer), code.type_of(right.buffer.dtype), right.shape
    *strides, last = right.address.strides
    start = code.dot([*batch, row], strides, right.address.offset)
    if last == 1 and is_aligned(COLUMNS, [right.address.offset, *strides, count]):
        values = load_run(code, pointer, type_, start + column, COLUMNS, aligned=True)
    else:
        places = (f"min({column + i}, {code.size(count)} - 1) * {code.size(last)}" for i in range(COLUMNS))
        values = [code.let(type_, f"{pointer}[{start} + {place}]") for place in places]
    return values if type_ == "float" else [f"(int){each}" for each in values]
