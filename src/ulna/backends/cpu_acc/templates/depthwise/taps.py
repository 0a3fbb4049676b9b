"""The arithmetic of a depthwise convolution: how input rows are staged, and how a tile of outputs is summed from them.

A tile is `tile` outputs side by side, which share the inputs that they load, by `lanes` channels. Only `Taps` knows
what a staged row holds, so its callers deal in whole rows and in bytes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ulna.backends.cpu_acc.codegen.arithmetic import storage_of
from ulna.backends.cpu_acc.codegen.frame import Frame
from ulna.compiler.fusion.kernels import Kernel, Product, product_leaf
from ulna.compiler.fusion.products import is_depthwise, split_bias
from ulna.ir import ops, scalar
from ulna.ir.dims import Dim
from ulna.ir.scalar import Expr
from ulna.ir.scalar.dtypes import FLOAT32, FLOAT64, INT32, Array
from ulna.native.ir_builder import Index, Value

_EXACT_FLOATS = 2**24
_LARGEST_WINDOW = 11 * 11


def suits_depthwise(product: Product) -> bool:
    weights = product.right.array if is_depthwise(product) else None
    if weights is None:
        return False
    return weights[..., 0].size <= _LARGEST_WINDOW and (
        weights.dtype == FLOAT32 or _largest_sum(weights) < _EXACT_FLOATS
    )


def _largest_sum(weights: Array) -> float:
    return float(255 * np.abs(weights.astype(FLOAT64)).sum(axis=(0, 1)).max())


def choose_taps(code: Frame, kernel: Kernel, product: Product) -> Taps:
    return FloatTaps(code, kernel, product)


@dataclass(frozen=True)
class RowShape:
    """A staged row: `width` columns by `block` channels. Outside `start` to `stop` it is padding."""

    width: Dim
    start: Dim
    stop: Dim
    block: int


@dataclass(frozen=True)
class InputRow:
    """A row to stage, from the first channel of a block in its first pixel."""

    address: Value
    stride: Dim
    """The elements from one pixel to the next."""
    fetch: Callable[[Index], None]
    """Writes the prefetches that go with a pixel, given its number."""


class Taps(ABC):
    """One way to compute a depthwise layer's sums."""

    kernel: Kernel
    """What is left for the epilogue, in terms of the sums that `convolve` gives."""
    lanes: int
    tile: int

    def __init__(self, code: Frame, product: Product) -> None:
        assert isinstance(product.op, ops.Conv)
        self.code, self.dtype, self.zero_point = code, product.left.buffer.dtype, product.op.zero_point
        self.window, self.channels = product.op.window, product.op.groups

    @property
    def choices(self) -> Hashable:
        """What was decided by looking at the weights."""
        return type(self).__name__

    @abstractmethod
    def pack(self, channels: Array) -> Array:
        """Pack the weights and the bias of these channels, which are whole vectors of `lanes`."""

    @abstractmethod
    def row_bytes(self, width: Dim, block: int) -> Dim:
        """Return the size of a staged row."""

    @abstractmethod
    def clear_margins(self, row: Value, shape: RowShape) -> None:
        """Write the padding of a row, once before any input is staged there."""

    @abstractmethod
    def clear(self, row: Value, shape: RowShape) -> None:
        """Stage a row that is all padding."""

    @abstractmethod
    def stage(self, row: Value, shape: RowShape, source: InputRow) -> None:
        """Convert a row of input."""

    @abstractmethod
    def convolve(
        self, rows: Sequence[Value], block: int, weights: Value, packed_channel: Index, lane: Index, x: Index
    ) -> list[Value]:
        """Return the sums of the tile that starts at output `x`, and at channel `lane` of the staged `rows`.

        `packed_channel` is that channel's place among those given to `pack`.
        """

    def _best_tile(self, most: int) -> int:
        """Choose the width of tile, up to `most`, that repeats the least work."""
        width = self.window.output[1]
        if not isinstance(width, int):
            return max(most, 1)
        return min(range(max(min(most, width), 1), 0, -1), key=lambda tile: -(-width // tile) * (tile + 2))


class FloatTaps(Taps):
    """Sums in float32, from rows of `[width][block]` floats. So float input may also be read where it lies.

    Integers are centred as they are staged. Their sums stay below 2**24, where float32 is exact.
    """

    def __init__(self, code: Frame, kernel: Kernel, product: Product) -> None:
        super().__init__(code, product)
        weights = product.right.array
        assert weights is not None
        unbiased, bias = split_bias(kernel)
        is_float = weights.dtype == FLOAT32
        if bias is None or not (is_float or _largest_sum(weights) + np.abs(bias.astype(FLOAT64)).max() < _EXACT_FLOATS):
            unbiased, bias = kernel, np.zeros(self.channels)
        self.kernel = unbiased if is_float else replace(unbiased, expr=_on_float_sums(unbiased.expr))
        self._factors = np.vstack([bias, weights.reshape(-1, self.channels)]).astype(FLOAT32)
        self.lanes = min(code.isa.lanes, self.channels)
        self.tile = self._best_tile(min(code.isa.registers - self.window.size[1] - 2, 8))

    def pack(self, channels: Array) -> Array:
        """Lay the weights out as `[vectors][bias and taps][lanes]`."""
        return np.ascontiguousarray(self._factors[:, channels.reshape(-1, self.lanes)].swapaxes(0, 1))

    def row_bytes(self, width: Dim, block: int) -> Dim:
        return 4 * block * width

    def clear_margins(self, row: Value, shape: RowShape) -> None:
        self._clear(row, 0, shape.start, shape.block)
        self._clear(row, shape.stop, shape.width, shape.block)

    def clear(self, row: Value, shape: RowShape) -> None:
        self._clear(row, shape.start, shape.stop, shape.block)

    def _clear(self, row: Value, start: Dim, stop: Dim, block: int) -> None:
        if start != stop:
            with self.code.loop(self.code.size(start), self.code.size(stop)) as x:
                self.code.store(self.code.constant(0, "float", block), row, x * block)

    def stage(self, row: Value, shape: RowShape, source: InputRow) -> None:
        code = self.code
        with code.loop(0, code.size(shape.stop - shape.start)) as x:
            source.fetch(x)
            for lane in range(0, shape.block, self.lanes):
                at = x * code.size(source.stride) + lane
                values = code.load(source.address, storage_of(self.dtype), at, self.lanes)
                code.store(self._as_floats(values), row, (x + code.size(shape.start)) * shape.block + lane)

    def _as_floats(self, x: Value) -> Value:
        if x.element == "float":
            return x
        code = self.code
        wide = code.convert("sext" if self.dtype.kind == "i" else "zext", x, "i32")
        return code.convert("sitofp", code.binary("sub", wide, code.number(self.zero_point, "i32")), "float")

    def convolve(
        self, rows: Sequence[Value], block: int, weights: Value, packed_channel: Index, lane: Index, x: Index
    ) -> list[Value]:
        code, lanes = self.code, self.lanes
        taps, stride, dilation = self.window.size[1], self.window.strides[1], self.window.dilations[1]
        weights = code.offset(weights, "float", packed_channel * (1 + len(rows) * taps))
        sums = [code.load(weights, "float", 0, lanes)] * self.tile
        uses = sorted((i * stride + tap * dilation, i, tap) for i in range(self.tile) for tap in range(taps))
        for r, row in enumerate(rows):
            source = code.offset(row, "float", x * (stride * block) + lane)
            factors = [code.load(weights, "float", (1 + r * taps + tap) * lanes, lanes) for tap in range(taps)]
            loaded: dict[int, Value] = {}
            for column, i, tap in uses:
                if column not in loaded:
                    loaded[column] = code.load(source, "float", column * block, lanes)
                sums[i] = code.intrinsic("fmuladd", loaded[column], factors[tap], sums[i])
        return sums


def _on_float_sums(expr: Expr) -> Expr:
    sums = product_leaf(FLOAT32)
    whole = scalar.cast(sums, INT32)

    def rule(part: Expr) -> Expr | None:
        if part.op == "product":
            return whole
        return sums if part.op == "cast" and part.args[0] is whole and part.dtype == FLOAT32 else None

    return scalar.transform(expr, rule)
