"""Products of 8-bit tensors less their zero points, as exact sums.

The primitives take one constant zero point, for the left operand, and are fastest with constant int8 weights. Any
other zero point is taken out of the sums afterwards: `sum((x - z) * w)` is `sum(x * w) - z * sum(w)`.

The sums are int32, which wraps. With `may_widen`, those that might are int64.
"""

from __future__ import annotations

from dataclasses import replace

from ulna.errors import ModelError, UnsupportedError
from ulna.ir import dims, ops, scalar
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import BYTES, INT8, INT16, INT32, INT64, DType, integer_limits
from ulna.layers.builder import constant, emit, require_equal
from ulna.layers.quantized import wide_sums
from ulna.layers.tensor.elementwise import apply, cast, subtract
from ulna.layers.tensor.movement import (
    broadcast_to,
    expand_dims,
    pad,
    require_broadcasts_to,
    reshape,
    squeeze,
    with_common_batch,
)
from ulna.layers.tensor.reduction import reduce

_MIDDLE = 128
"""A uint8 less this is an int8."""


def matmul(a: Node, a_zero: Node, b: Node, b_zero: Node, *, may_widen: bool = False) -> Node:
    """Multiply quantized matrices as `numpy.matmul` does.

    Zero points broadcast against their tensors, and may vary by row of `a` or column of `b`.
    """
    _check_types(a, a_zero)
    _check_types(b, b_zero)
    if 0 in (a.rank, b.rank):
        raise ModelError("a matrix product needs operands of rank 1 or more")
    if a.rank == 1:
        return squeeze(matmul(expand_dims(a, [0]), a_zero, b, b_zero, may_widen=may_widen), [-2 if b.rank > 1 else -1])
    if b.rank == 1:
        return squeeze(matmul(a, a_zero, expand_dims(b, [1]), b_zero, may_widen=may_widen), [-1])
    require_equal(a.shape[-1], b.shape[-2], "rows of {} elements cannot be multiplied by columns of {}")
    require_broadcasts_to(a_zero, (*a.shape[:-1], 1))
    require_broadcasts_to(b_zero, (*b.shape[:-2], 1, b.shape[-1]))
    a, b = with_common_batch(a, b)

    weights, b_rest, known = centred_weights(b, b_zero), None, _single_constant(a_zero)
    dtype = INT64 if may_widen and not wide_sums.fits_int32(a, known, weights, (b.rank - 2,)) else INT32
    if b.array is not None and weights.dtype != INT8:
        middle = constant(0 if b.dtype == INT8 else _MIDDLE, b.dtype)
        weights, b_rest = centred_weights(b, middle), _centred(b_zero, middle, dtype)
    total = _product(ops.MatMul(known or 0), a, weights, dtype)
    if known is None:
        total = _less_product(total, a_zero, reduce("add", cast(weights, dtype), [-2]))
    return total if b_rest is None else _less_product(total, b_rest, reduce("add", _centred(a, a_zero, dtype), [-1]))


def conv(
    x: Node, x_zero: Node, weights: Node, weights_zero: Node, window: ops.Window, groups: int, *, may_widen: bool
) -> Node:
    """Convolve quantized tensors that are laid out as for `linear.conv`.

    The input has one zero point, and the weights one, or one for each output.
    """
    _check_types(x, x_zero)
    _check_types(weights, weights_zero)
    depth, outputs = weights.shape[-2:]
    if not (isinstance(depth, int) and isinstance(outputs, int)):
        raise UnsupportedError("the weights of a convolution must have a constant shape")
    if weights.shape[:-2] != window.size or groups < 1 or outputs % groups:
        raise ModelError(f"weights {weights.type} do not suit {groups} groups and a window of {list(window.size)}")
    require_equal(x.shape[-1], depth * groups, "the input has {} channels, but the weights are for {}")
    require_broadcasts_to(weights_zero, (outputs,))
    x, weights = reshape(x, (*x.shape[:-1], depth * groups)), centred_weights(weights, weights_zero)
    if depth == 1 < groups < outputs:
        # With each channel repeated, a depthwise layer has one output for each input.
        repeated = broadcast_to(expand_dims(x, [-1]), (*x.shape, outputs // groups))
        x, groups = reshape(repeated, (*x.shape[:-1], outputs)), outputs
    known, summed = _single_constant(x_zero), tuple(range(weights.rank - 1))
    dtype = INT64 if may_widen and not wide_sums.fits_int32(x, known, weights, summed) else INT32
    if known is not None:
        return _product(ops.Conv(window, groups, known), x, weights, dtype)

    # Once the padding holds the zero point, every window has all of its taps, and needs the same correction.
    after = [dims.maximum(window.reach(i) - front - x.shape[1 + i], 0) for i, front in enumerate(window.before)]
    padded = pad(x, [0, *window.before, 0], [0, *after, 0], x_zero)
    total = _product(ops.Conv(replace(window, before=(0,) * len(after)), groups), padded, weights, dtype)
    return _less_product(total, reshape(x_zero, ()), reduce("add", cast(weights, dtype), summed))


def centred_weights(weights: Node, zero_points: Node) -> Node:
    """8-bit weights less their zero points: int8 where that is known to hold them, and otherwise int16."""
    known = _single_constant(zero_points)
    if weights.dtype == INT8 and known == 0:
        return weights
    centred = apply(lambda w, zero: scalar.cast(w, INT16) - scalar.cast(zero, INT16), weights, zero_points)
    low, high = integer_limits(INT8)
    if centred.array is None:
        fits = weights.dtype != INT8 and known == _MIDDLE
    else:
        fits = low <= centred.array.min(initial=0) and centred.array.max(initial=0) <= high
    return cast(centred, INT8) if fits else centred


def _check_types(x: Node, zero_point: Node) -> None:
    if x.dtype not in BYTES:
        raise UnsupportedError(f"an integer product takes int8 or uint8, not {x.dtype}")
    if zero_point.dtype != x.dtype:
        raise ModelError(f"a zero point of {zero_point.dtype} does not suit integers of {x.dtype}")


def _single_constant(zero_points: Node) -> int | None:
    distinct = set() if zero_points.array is None else set(zero_points.array.ravel())
    return int(distinct.pop()) if len(distinct) == 1 else None


def _product(op: ops.Conv | ops.MatMul, x: Node, weights: Node, dtype: DType) -> Node:
    return emit(op, x, weights) if dtype == INT32 else cast(wide_sums.product(op, x, weights), dtype)


def _centred(x: Node, zero_point: Node, dtype: DType) -> Node:
    return subtract(cast(x, dtype), cast(zero_point, dtype))


def _less_product(total: Node, zero_point: Node, sums: Node) -> Node:
    return apply(lambda whole, zero, part: whole - scalar.cast(zero, whole.dtype) * part, total, zero_point, sums)
