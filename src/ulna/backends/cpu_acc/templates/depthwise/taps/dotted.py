"""Taps that a dot instruction takes several at a time.

A staged row is `[words][block]`. Each 32-bit word holds `dot.group` neighbouring columns of one channel, and word `j`
ends with the *pair* of columns `2j` and `2j + 1`. So words of four bytes overlap, and those of two halves do not.
A window that starts at an odd column reads the same words as the one before it, with its weights moved along by one.

Input is not centred: the padding holds the zero point, and the bias makes up for it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ulna.backends.cpu_acc.codegen.frame import Frame, best_width
from ulna.backends.cpu_acc.target import dots
from ulna.backends.cpu_acc.target.isa import Dot, Isa
from ulna.backends.cpu_acc.templates.depthwise.taps.base import InputRow, RowShape, Taps
from ulna.compiler.fusion.kernels import Kernel, Product
from ulna.compiler.fusion.products import split_bias
from ulna.ir import dims, ops
from ulna.ir.dims import Dim
from ulna.ir.scalar.dtypes import INT32, INT64, Array, integer_limits
from ulna.native.ir_builder import Index, Value

_TILE, _NEON_TILE = 10, 8
"""The most outputs side by side, by one vector on x86 and by two on Arm. Fitted to Zen 3, and to llvm-mca."""


class Cover(NamedTuple):
    """The dots that make one row of a window."""

    dot: Dot
    pairs: tuple[int, ...]
    """The pair that each word starts with, counted from the one in which the window starts."""
    planes: int
    """How many dots take each word. Weights that had a zero point are the sum of several bytes."""

    @property
    def dots_a_row(self) -> int:
        return len(self.pairs) * self.planes


def best_cover(isa: Isa, product: Product) -> Cover | None:
    """Choose the dots for a layer of integers, or return None if one multiply for each tap is faster."""
    weights = product.right.array
    assert isinstance(product.op, ops.Conv) and weights is not None
    window = product.op.window
    kinds = filter(None, [isa.word_dot if "avx2" in isa.features else None, isa.byte_dot])
    cover = min((_cover(window, weights, dot) for dot in kinds), key=lambda each: each.dots_a_row, default=None)
    # Where there are as many dots as taps, `sdot` still has twice the rate of `smlal` on a big core.
    is_faster = cover and cover.dots_a_row < window.size[1] + isa.is_neon and product.op.groups >= isa.lanes
    return cover if is_faster else None


def _parities(window: ops.Window) -> int:
    """Count the columns of a pair at which a window may start."""
    return 1 + window.strides[1] % 2


def _cover(window: ops.Window, weights: Array, dot: Dot) -> Cover:
    taps = range(window.size[1])
    pairs: list[int] = []
    for column in sorted(tap * window.dilations[1] + parity for tap in taps for parity in range(_parities(window))):
        if not pairs or column >= 2 * pairs[-1] + dot.group:
            pairs.append(column // 2)
    low, high = integer_limits(dot.right)
    return Cover(dot, tuple(pairs), max(math.ceil(weights.min() / low), math.ceil(weights.max() / high), 1))


class DotTaps(Taps):
    def __init__(self, code: Frame, kernel: Kernel, product: Product, cover: Cover) -> None:
        super().__init__(code, product)
        self._cover, self._dot, self._parities = cover, cover.dot, _parities(self.window)
        self._overlap = cover.dot.group // 2 - 1
        """How many pairs a word holds before its own."""
        is_flipped = cover.dot.left.itemsize == 1 and cover.dot.left != self.dtype
        self._shift = (128 if self.dtype.kind == "i" else -128) * is_flipped
        """What staging adds to each byte, to give it the sign that the dot takes."""
        self.kernel, self._bias = split_bias(kernel)
        self.lanes = best_width(self.channels, code.isa.lanes, 2 if code.isa.is_neon else 1)
        self.tile = self._choose_tile()

    @property
    def choices(self) -> Hashable:
        return self._cover

    def _choose_tile(self) -> int:
        """Choose an even width of tile, or the whole row, so that tiles start at even columns."""
        width, most = self.window.output[1], _NEON_TILE if self.code.isa.is_neon else _TILE
        if not isinstance(width, int):
            return most
        if width <= most + 1:
            return max(width, 1)
        return min(range(most, 0, -2), key=lambda tile: -(-width // tile) * (tile + 1))

    def pack(self, channels: Array) -> Array:
        """Lay the weights out in words, as `[vectors][bias, then rows by parities by words by planes][lanes]`."""
        (height, taps), dilation, (dot, pairs, planes) = self.window.size, self.window.dilations[1], self._cover
        weights = self.weights.reshape(height, taps, self.channels)
        spread = np.zeros((height, self._parities, 2 * pairs[-1] + dot.group, self.channels), INT32)
        for parity in range(self._parities):
            spread[:, parity, parity + dilation * np.arange(taps)] = weights
        rest = spread[:, :, 2 * np.array(pairs)[:, None] + np.arange(dot.group)].swapaxes(-1, -2)
        parts = np.empty((*rest.shape[:3], planes, *rest.shape[3:]), dot.right)
        for plane in range(planes):
            parts[:, :, :, plane] = np.clip(rest, *integer_limits(dot.right))
            rest = rest - parts[:, :, :, plane]
        words = parts.view(INT32).reshape(-1, self.channels)
        bias = -(self.zero_point + self._shift) * weights.sum(axis=(0, 1), dtype=INT64)
        rows = np.vstack([(bias if self._bias is None else bias + self._bias).astype(INT32), words])
        return np.ascontiguousarray(rows[:, channels.reshape(-1, self.lanes)].swapaxes(0, 1))

    def row_bytes(self, width: Dim, block: int) -> Dim:
        """Return the size of a staged row. The last window may read a word past its columns, for weights of zero."""
        return 4 * block * (self._end(width) + 1)

    def _end(self, columns: Dim) -> Dim:
        """Count the words that hold any of a row's first `columns`."""
        return dims.ceil_div(columns, 2) + self._overlap

    def clear_margins(self, row: Value, shape: RowShape) -> None:
        padding = self._padding(shape.block)
        self._fill(row, 0, shape.start // 2, padding)
        self._fill(row, self._end(shape.stop), self._end(shape.width), padding)

    def clear(self, row: Value, shape: RowShape) -> None:
        self._fill(row, shape.start // 2, self._end(shape.stop), self._padding(shape.block))

    def _padding(self, words: int) -> Value:
        word = np.full(self._dot.group, self.zero_point + self._shift, self._dot.left).view(INT32)
        return self.code.number(word.item(), "i32", words)

    def stage(self, row: Value, shape: RowShape, source: InputRow) -> None:
        code = self.code
        lanes = self.lanes if code.isa.is_neon else code.isa.lanes  # x86 is slow to move bytes between halves
        start, count = code.size(shape.start), code.size(shape.stop - shape.start)
        padding = code.convert("bitcast", self._padding(lanes // 2), "i16", lanes)
        earlier = [padding] * (shape.block // lanes * self._overlap)

        def column(x: Index, lane: int, is_edge: bool) -> Value:
            place = code.offset(source.address, "i8", x * code.size(source.stride) + lane)
            if not is_edge:
                return code.load(place, "i8", 0, lanes)
            is_real = code.compare("ult", x, count)
            found = code.load(code.select(is_real, place, row), "i8", 0, lanes)  # any address that can be read
            return code.select(is_real, found, code.number(self.zero_point, "i8", lanes))

        inner = dims.ceil_div(shape.start, 2)
        outer = dims.maximum(shape.stop // 2, inner)
        sections = (shape.start // 2, inner, True), (inner, outer, False), (outer, self._end(shape.stop), True)
        for first, stop, is_edge in (each for each in sections if each[0] != each[1]):
            with code.loop(code.size(first), code.size(stop), carry=earlier) as word:
                x = 2 * word - start
                if not is_edge:
                    source.fetch(x)
                for i, lane in enumerate(range(0, shape.block, lanes)):
                    pair = _zipped(code, column(x, lane, is_edge), column(x + 1, lane, is_edge))
                    if self._overlap:
                        pair = code.binary("xor", pair, code.constant(0x80, "i8")) if self._shift else pair
                        pair = code.convert("bitcast", pair, "i16", lanes)
                        words, earlier[i] = _zipped(code, earlier[i], pair), pair
                    else:
                        words = code.convert("sext" if self.dtype.kind == "i" else "zext", pair, "i16")
                    code.store(words, row, 2 * (word * shape.block + lane))

    def convolve(
        self, rows: Sequence[Value], block: int, weights: Value, packed_channel: Index, lane: Index, x: Index
    ) -> list[Value]:
        code, (dot, pairs, planes), count = self.code, self._cover, self._cover.dots_a_row
        weights = code.offset(weights, "i32", packed_channel * (1 + len(rows) * self._parities * count))

        @functools.cache
        def load(pointer: Value, at: int) -> list[Value]:
            return [code.load(pointer, "i32", at + v, code.isa.lanes) for v in range(0, self.lanes, code.isa.lanes)]

        sums, starts = [load(weights, 0)] * self.tile, self._starts(x)
        for r, row in enumerate(rows):
            for k, (i, (base, pair, parity)) in itertools.product(range(count), enumerate(starts)):
                word = pair + self._overlap + pairs[k // planes]
                left = load(code.offset(row, "i32", base * block + lane), word * block)
                factors = code.offset(weights, "i32", parity * (count * self.lanes))
                right = load(factors, (1 + r * self._parities * count + k) * self.lanes)
                sums[i] = [dots.dot(code, dot, *each) for each in zip(sums[i], left, right, strict=True)]
        return [code.joined(each) for each in sums]

    def _starts(self, x: Index) -> list[tuple[Index, int, Index]]:
        """Locate each window of a tile: the pair that it starts in, as a sum of two terms, and its column there."""
        stride, width = self.window.strides[1], self.window.output[1]
        if stride % 2 == 0 or not isinstance(width, int) or width % 2 == 0 or width == self.tile:
            base = x * (stride // 2) if stride % 2 == 0 else x * stride // 2
            return [(base, *divmod(i * stride, 2)) for i in range(self.tile)]
        # The last tile of an odd row slides back to an odd column.
        firsts = [((x + i) * stride // 2, (x + i) * stride % 2) for i in range(2)]
        return [(firsts[i % 2][0], i // 2 * stride, firsts[i % 2][1]) for i in range(self.tile)]


def _zipped(code: Frame, a: Value, b: Value) -> Value:
    return code.shuffle(a, [lane + side for lane in range(a.lanes) for side in (0, a.lanes)], b)
