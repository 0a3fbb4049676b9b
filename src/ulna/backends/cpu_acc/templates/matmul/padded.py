"""The left operand of a convolution of stride 1, as images with their padding written in.

AMX loads rows that are evenly spaced. With the images' rows laid end to end, the pixels under one tap of neighbouring
windows are just that, so each pixel is staged once, rather than once for every tap. The product then has a row for each
padded pixel, and those that start no window are dropped. The padding after one row also serves before the next.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from ulna.backends.cpu_acc.codegen.arithmetic import storage_of
from ulna.backends.cpu_acc.codegen.frame import Frame
from ulna.backends.cpu_acc.target import amx
from ulna.backends.cpu_acc.target.isa import Dot
from ulna.backends.cpu_acc.templates.matmul.rows import Rows
from ulna.backends.cpu_acc.templates.matmul.tiles import Row
from ulna.compiler.arena import typical
from ulna.compiler.fusion.affine import row_major
from ulna.compiler.fusion.kernels import Product
from ulna.ir import dims, ops
from ulna.ir.dims import Dim, Shape
from ulna.native.ir_builder import Index

_MOST_WASTE = 1.4
"""Of rows that are multiplied, over those that are wanted. Gathering the windows would cost about as much."""


def suits_padding(product: Product, dot: Dot) -> bool:
    op, channels = product.op, product.left.shape[-1]
    if not isinstance(op, ops.Conv) or op.groups != 1 or set(op.window.strides) != {1} or set(op.window.size) == {1}:
        return False
    wanted = typical(dims.round_up(product.left.shape[0] * dims.product(op.window.output), amx.SIDE))
    staged = typical(_count(product, op.window) + _halo(product, op.window) // 4)
    return channels % (amx.ROWS * dot.group) == 0 and staged <= _MOST_WASTE * wanted


def _padded_shape(product: Product, window: ops.Window) -> Shape:
    sizes = []
    for axis, length in enumerate(product.left.shape[1:-1]):
        reach, before = window.reach(axis), window.before[axis]
        needs = [window.output[axis], reach - before, dims.minimum(before + length, reach), 1]
        sizes.append(functools.reduce(dims.maximum, needs))
    return product.left.shape[0], *sizes


def _distance(product: Product, window: ops.Window, steps: Shape) -> Dim:
    """Count the padded pixels that so many steps along each axis pass."""
    shape = _padded_shape(product, window)
    return sum(step * dims.product(shape[axis + 1 :]) for axis, step in enumerate(steps))


def _count(product: Product, window: ops.Window) -> Dim:
    """Count the padded pixels up to the last that starts a window."""
    last = tuple(size - 1 for size in (product.left.shape[0], *window.output))
    return dims.maximum(_distance(product, window, last) + 1, 0)


def _halo(product: Product, window: ops.Window) -> Dim:
    """Count the padded pixels from a window's first to its last."""
    reaches = ((size - 1) * dilation for size, dilation in zip(window.size, window.dilations, strict=True))
    return _distance(product, window, (0, *reaches))


class PaddedImages:
    def __init__(self, code: Frame, product: Product, dot: Dot, rows: Rows) -> None:
        assert isinstance(product.op, ops.Conv)
        self._code, self._product, self._window, self._rows = code, product, product.op.window, rows
        self._shape, self.count = _padded_shape(product, self._window), _count(product, self._window)
        self._channels = product.left.shape[-1]
        size = self._channels * dot.left.itemsize
        self._rounds = size // amx.ROW_BYTES
        self.stride = size + amx.ROW_BYTES * (size % 512 == 0)  # or the rows would share a few sets of the cache

    def block(self, batch: Index, first: Index, stop: Index, capacity: Dim) -> Callable[[Index], Row]:
        """Stage the pixels under rows `first` to `stop`, and give a function from such a row's number to the row."""
        code, window, left = self._code, self._window, self._product.left
        halo, outputs = _halo(self._product, window), (left.shape[0], *window.output)
        pixels, self._results = code.scratch((capacity + halo) * self.stride), code.scratch(8 * (capacity + halo))
        self._first = first
        with code.loop(first, stop + code.size(halo)) as row:
            place = code.unravel(row, (self._shape[0] + 1, *self._shape[1:]))
            real = [at - code.size(before) for at, before in zip(place, (0, *window.before), strict=True)]
            target = code.offset(pixels, "i8", (row - first) * code.size(self.stride))
            for is_real in code.either(code.all_below(real, left.shape[:-1])):
                at = code.dot([*real, 0], left.address.strides, left.address.offset)
                source = code.offset(code.address(left.buffer), storage_of(left.buffer.dtype), at)
                self._rows.copy(target, 0, source if is_real else None, 0, self._channels)
            result = code.select(code.all_below(place, outputs), code.dot(place, row_major(outputs).strides), -1)
            code.store(result, self._results, row - first)
        return lambda row: Row(code.offset(pixels, "i8", (row - first) * code.size(self.stride)))

    def offset(self, round_: Index) -> Index:
        """Return how many bytes beyond a row's start one round of the unit finds its words."""
        code, window = self._code, self._window
        *taps, along = code.unravel(round_, (*window.size, self._rounds))
        steps = (step * dims.product(self._shape[axis + 2 :]) for axis, step in enumerate(window.dilations))
        return code.dot(taps, [step * self.stride for step in steps]) + along * amx.ROW_BYTES

    def result_row(self, row: Index) -> Index:
        """Return the row of the result whose window starts at a padded pixel of the block, or -1 if there is none."""
        return self._code.load(self._results, "i64", row - self._first)
