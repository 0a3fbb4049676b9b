"""Layers that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Iterable

from ulna import dims, scalar
from ulna.errors import UnsupportedError
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.layers.builder import axes_of, axis_of, emit, require_at_most, size_scalar
from ulna.layers.elementwise import apply, cast, divide, widened
from ulna.layers.movement import reshape, squeeze
from ulna.scalar import Expr, functions
from ulna.scalar.dtypes import BOOL, INT32, INT64, DType, is_arithmetic, is_float


def reduce(kind: ops.Reduction, x: Node, axes: Iterable[int], *, keep_axes: bool = True) -> Node:
    """On booleans, min is "all" and max is "any"."""
    if not is_arithmetic(x.dtype) or (x.dtype == BOOL and kind in ("add", "mul")):
        raise UnsupportedError(f"a reduction by {kind} of {x.dtype} is not supported")
    axes = axes_of(axes, x.rank)
    longer = tuple(axis for axis in axes if x.shape[axis] != 1)
    result = cast(emit(ops.Reduce(kind, longer), widened(x)), x.dtype) if longer else x
    return result if keep_axes else squeeze(result, axes)


def mean(x: Node, axes: Iterable[int], *, keep_axes: bool = True) -> Node:
    axes = axes_of(axes, x.rank)
    total = reduce("add", widened(x) if is_float(x.dtype) else cast(x, INT64), axes, keep_axes=keep_axes)
    count = size_scalar(dims.product(x.shape[axis] for axis in axes))
    return cast(divide(total, cast(count, total.dtype)), x.dtype)


def arg_reduce(kind: ops.Reduction, x: Node, axis: int, dtype: DType, *, keep_axis: bool, last: bool = False) -> Node:
    """Where the min or max lies: the first place if there are several, or the last. A NaN beats every number."""
    axis = axis_of(axis, x.rank)
    count = x.shape[axis]
    require_at_most(1, count, "an arg-max or arg-min needs at least {} element, not {}")
    require_at_most(count, 2**31 - 1, "an arg-max or arg-min over {} elements exceeds the limit of {}")
    if isinstance(x.op, ops.Dequantize) and x.op.quantization.axis is None:
        x = x.inputs[0]  # the integers are in the same order
    places = reshape(cast(emit(ops.Iota(count)), INT32), [count if each == axis else 1 for each in range(x.rank)])

    def place_if_best(element: Expr, best: Expr, place: Expr) -> Expr:
        is_best = functions.equal(element, best)
        is_best = is_best | functions.is_nan(element) if is_float(element.dtype) else is_best
        return scalar.select(is_best, place, -1 if last else 2**31 - 1)

    candidates = apply(place_if_best, x, reduce(kind, x, [axis]), places)
    return cast(reduce("max" if last else "min", candidates, [axis], keep_axes=keep_axis), dtype)


def softmax(x: Node, axis: int) -> Node:
    if not is_float(x.dtype):
        raise UnsupportedError(f"softmax of {x.dtype} is not supported")
    return cast(emit(ops.Softmax(axis_of(axis, x.rank)), widened(x)), x.dtype)
