"""Integer sums that stand for real numbers, and so must not wrap: they are int32 only where that surely holds them."""

from __future__ import annotations

from functools import partial

import numpy as np

from ulna.ir import dims, ops
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import BYTES, FLOAT32, INT8, INT16, INT32, INT64, DType, integer_limits
from ulna.layers.builder import emit
from ulna.layers.tensor.elementwise import add, cast
from ulna.layers.tensor.movement import move_axis, narrow, reshape
from ulna.layers.tensor.reduction import reduce

_ROOM = 2**31 - 1
_WIDEST = 255
"""The most by which two bytes of one type differ, and so the size of the int16 weights that multiply bytes."""

_SAFE_DEPTH = 2**15
"""So many products of bytes always fit in int32."""


def product(op: ops.Conv | ops.MatMul, x: Node, weights: Node) -> Node:
    """The primitive's sums, without wrapping."""
    if x.dtype not in BYTES or fits_int32(x, op.zero_point, weights, _summed_axes(op, weights)):
        return emit(op, x, weights)
    return _product_in_parts(op, x, weights) if isinstance(op, ops.MatMul) else emit(op, cast(x, INT16), weights)


def with_bias(total: Node, bias: Node) -> Node:
    """`total + bias`, in their `sum_type`."""
    dtype = sum_type(total, bias)
    return add(cast(total, dtype), cast(bias, dtype))


def sum_type(total: Node, bias: Node) -> DType:
    """The fastest type in which an integer bias can be added to a product's sums.

    Quantizers give a nearly dead channel a bias that fills int32. Sums far smaller than that cannot cancel it, so
    float32 will do, and most processors convert int64 one element at a time.
    """
    if largest(bias) >= 2**62:
        return FLOAT32
    if not (isinstance(op := total.op, ops.Conv | ops.MatMul) and total.dtype == INT32):
        return INT64
    x, weights = total.inputs
    fits = partial(fits_int32, x, op.zero_point, weights, _summed_axes(op, weights))
    return INT32 if fits(_ROOM - largest(bias)) else FLOAT32 if fits(_ROOM // 16) else INT64


def largest(x: Node) -> int:
    """A bound on the size of a tensor's integers."""
    ends = integer_limits(x.dtype) if x.array is None else (x.array.min(initial=0), x.array.max(initial=0))
    return max(abs(int(end)) for end in ends)


def fits_int32(x: Node, zero_point: int | None, weights: Node, axes: tuple[int, ...], room: int = _ROOM) -> bool:
    """Whether sums of `(x - zero_point) * weights` over these axes of the weights are surely no larger than `room`.

    `x` has bytes, whose zero point is None if it is not one known number.
    """
    element = _WIDEST if zero_point is None else max(abs(end - zero_point) for end in integer_limits(x.dtype))
    row = element * dims.bounds(dims.product(weights.shape[axis] for axis in axes))[1]
    if len(axes) == 1 and (steps := _steps_in_softmax(x, zero_point)) is not None:
        row = min(row, steps)
    if row * (128 if weights.dtype == INT8 else _WIDEST) <= room:
        return True
    if weights.array is None:
        return False
    return element * int(np.abs(weights.array, dtype=INT16).sum(axes, INT64).max(initial=0)) <= room


def _summed_axes(op: ops.Conv | ops.MatMul, weights: Node) -> tuple[int, ...]:
    return tuple(range(0 if isinstance(op, ops.Conv) else weights.rank - 2, weights.rank - 1))


def _steps_in_softmax(x: Node, zero_point: int | None) -> int | None:
    """A bound on the sum of a row of quantized chances, however long: they add up to 1, and rounding may double each.

    This keeps attention over a dynamic length in one product.
    """
    while isinstance(x.op, ops.Reshape | ops.Broadcast) and x.inputs[0].shape[-1:] == x.shape[-1:]:
        x = x.inputs[0]
    if not (isinstance(x.op, ops.Quantize) and x.inputs[0].op == ops.Softmax(x.rank - 1)):
        return None
    scale = x.op.quantization.scale
    return int(3 / scale) if isinstance(scale, float) and x.op.quantization.zero_point == zero_point else None


def _product_in_parts(op: ops.MatMul, a: Node, b: Node) -> Node:
    """Cuts the inner axis into a batch of parts that fit int32, which may be empty, and a shorter rest."""
    depth = a.shape[-1]
    count, rest = depth // _SAFE_DEPTH, depth % _SAFE_DEPTH

    def parts(x: Node, axis: int) -> Node:
        shape: list[Dim] = [*x.shape[:axis], count, _SAFE_DEPTH, *x.shape[axis + 1 :]]
        return move_axis(reshape(narrow(x, axis, 0, count * _SAFE_DEPTH), shape), axis, 0)

    total = reduce("add", cast(emit(op, parts(a, a.rank - 1), parts(b, b.rank - 2)), INT64), [0], keep_axes=False)
    if rest == 0:
        return total
    return add(total, cast(emit(op, narrow(a, -1, depth - rest, rest), narrow(b, -2, depth - rest, rest)), INT64))
