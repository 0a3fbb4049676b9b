"""Taps that take one multiply each, from rows of `[width][block]` elements. Integers are centred as they are staged."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ulna.backends.cpu_acc.codegen import elements
from ulna.backends.cpu_acc.codegen.arithmetic import storage_of
from ulna.backends.cpu_acc.codegen.frame import Frame, best_width
from ulna.backends.cpu_acc.target import neon
from ulna.backends.cpu_acc.templates.depthwise.taps.base import InputRow, RowShape, Taps
from ulna.compiler.fusion.kernels import Kernel, Product, product_leaf
from ulna.compiler.fusion.products import split_bias
from ulna.ir import scalar
from ulna.ir.dims import Dim
from ulna.ir.scalar import Expr
from ulna.ir.scalar.dtypes import FLOAT32, FLOAT64, INT16, INT32, UINT8, Array, DType, is_float
from ulna.native.ir_builder import Index, Value

_EXACT_FLOATS = 2**24


def is_exact_in_floats(weights: Array, bias: Array | None = None) -> bool:
    """Tell whether float32 holds every sum of bytes by these integer weights."""
    start = 0 if bias is None else np.abs(bias.astype(FLOAT64)).max()
    return bool(start + 255 * np.abs(weights.astype(FLOAT64)).sum(axis=(0, 1)).max() < _EXACT_FLOATS)


class _PlainTaps(Taps):
    operand: DType
    total: DType
    bias: Array

    @abstractmethod
    def _converted(self, x: Value) -> Value:
        """Convert input to the type `operand`."""

    @abstractmethod
    def _multiply_add(self, x: Value, factor: Value, sums: Value) -> Value: ...

    def pack(self, channels: Array) -> Array:
        """Lay the weights out as `[vectors][bias and taps][lanes]`."""
        vectors = channels.reshape(-1, self.lanes)
        factors = self.weights.reshape(-1, self.channels).astype(self.operand)[:, vectors].swapaxes(0, 1)
        parts = self.bias.astype(self.total)[vectors], factors.reshape(len(vectors), -1)
        return np.hstack([np.ascontiguousarray(part).view(UINT8) for part in parts])

    def row_bytes(self, width: Dim, block: int) -> Dim:
        return self.operand.itemsize * block * width

    def clear_margins(self, row: Value, shape: RowShape) -> None:
        zeros = self.code.constant(0, storage_of(self.operand), shape.block)
        self._fill(row, 0, shape.start, zeros)
        self._fill(row, shape.stop, shape.width, zeros)

    def clear(self, row: Value, shape: RowShape) -> None:
        self._fill(row, shape.start, shape.stop, self.code.constant(0, storage_of(self.operand), shape.block))

    def stage(self, row: Value, shape: RowShape, source: InputRow) -> None:
        code = self.code
        with code.loop(0, code.size(shape.stop - shape.start)) as x:
            source.fetch(x)
            for lane in range(0, shape.block, self.lanes):
                at = x * code.size(source.stride) + lane
                values = code.load(source.address, storage_of(self.dtype), at, self.lanes)
                code.store(self._converted(values), row, (x + code.size(shape.start)) * shape.block + lane)

    def _centred(self, x: Value, element: str) -> Value:
        wide = self.code.convert("sext" if self.dtype.kind == "i" else "zext", x, element)
        return self.code.binary("sub", wide, self.code.number(self.zero_point, element))

    def convolve(
        self, rows: Sequence[Value], block: int, weights: Value, packed_channel: Index, lane: Index, x: Index
    ) -> list[Value]:
        code, lanes, element = self.code, self.lanes, storage_of(self.operand)
        taps, stride, dilation = self.window.size[1], self.window.strides[1], self.window.dilations[1]
        first = self.total.itemsize // self.operand.itemsize  # after the bias
        weights = code.offset(weights, element, packed_channel * (first + len(rows) * taps))
        sums = [code.load(weights, storage_of(self.total), 0, lanes)] * self.tile
        uses = sorted((i * stride + tap * dilation, i, tap) for i in range(self.tile) for tap in range(taps))
        for r, row in enumerate(rows):
            source = code.offset(row, element, x * (stride * block) + lane)
            factors = [code.load(weights, element, (first + r * taps + tap) * lanes, lanes) for tap in range(taps)]
            loaded: dict[int, Value] = {}
            for column, i, tap in uses:
                if column not in loaded:
                    loaded[column] = code.load(source, element, column * block, lanes)
                sums[i] = self._multiply_add(loaded[column], factors[tap], sums[i])
        return sums


class FloatTaps(_PlainTaps):
    """Sums in float32, so float input may also be read where it lies. Sums of integers must be exact there."""

    operand = total = FLOAT32

    def __init__(self, code: Frame, kernel: Kernel, product: Product) -> None:
        super().__init__(code, product)
        unbiased, bias = split_bias(kernel)
        if bias is None or not (is_float(self.dtype) or is_exact_in_floats(self.weights, bias)):
            unbiased, bias = kernel, np.zeros(self.channels)
        self.kernel = unbiased if is_float(self.dtype) else replace(unbiased, expr=_on_float_sums(unbiased.expr))
        self.bias, self.lanes = bias, min(code.isa.lanes, self.channels)
        self.tile = self._best_tile(min(code.isa.registers - self.window.size[1] - 2, 8))

    def _converted(self, x: Value) -> Value:
        if is_float(self.dtype):
            return elements.widened(self.code, x, self.dtype)
        return self.code.convert("sitofp", self._centred(x, "i32"), "float")

    def _multiply_add(self, x: Value, factor: Value, sums: Value) -> Value:
        return self.code.intrinsic("fmuladd", x, factor, sums)


def _on_float_sums(expr: Expr) -> Expr:
    sums = product_leaf(FLOAT32)
    whole = scalar.cast(sums, INT32)

    def rule(part: Expr) -> Expr | None:
        if part.op == "product":
            return whole
        return sums if part.op == "cast" and part.args[0] is whole and part.dtype == FLOAT32 else None

    return scalar.transform(expr, rule)


class WideningTaps(_PlainTaps):
    """Sums in int32 with Arm's `smlal` and `smlal2`, from a register of eight 16-bit channels."""

    operand, total = INT16, INT32

    def __init__(self, code: Frame, kernel: Kernel, product: Product) -> None:
        super().__init__(code, product)
        self.kernel, bias = split_bias(kernel)
        self.bias = np.zeros(self.channels) if bias is None else bias
        self.lanes = best_width(self.channels, neon.LANES, 2)
        self.tile = self._best_tile(min((code.isa.registers - self.window.size[1] - 6) // 2, 8))

    def _converted(self, x: Value) -> Value:
        return self._centred(x, "i16")

    def _multiply_add(self, x: Value, factor: Value, sums: Value) -> Value:
        code = self.code
        pieces = zip(code.pieces(x, neon.LANES), code.pieces(factor, neon.LANES), strict=True)
        products = code.joined([code.call(code.isa.word_dot.intrinsic, "i32", neon.LANES, *each) for each in pieces])
        return code.binary("add", sums, code.resized(products, sums.lanes))
