"""Operators that make a tensor from sizes and a few numbers."""

from __future__ import annotations

from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.options import OneHotOptions
from ulna.ir import dims, ops, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import INT32, INT64, is_float
from ulna.layers.builder import axis_of, constant, emit, require_at_most, require_equal, size_tensor, sizes_in
from ulna.layers.tensor import elementwise
from ulna.layers.tensor.movement import broadcast_to, expand_dims, reshape


def fill(op: Operation) -> Node:
    return broadcast_to(op.scalar(1), op.sizes(0))


def zeros_like(op: Operation) -> Node:
    x = op.input(0)
    return broadcast_to(constant(0, x.dtype), x.shape)


def rank(op: Operation) -> Node:
    return constant(op.stored(0).rank, INT32)


def broadcast_args(op: Operation) -> Node:
    """The shape that two shapes broadcast to."""
    shapes = op.sizes(0), op.sizes(1)
    first, second = ((1,) * (max(map(len, shapes)) - len(shape)) + shape for shape in shapes)
    common = [dims.if_zero(a - 1, b, a) for a, b in zip(first, second, strict=True)]
    for size, other in zip(common, second, strict=True):
        require_equal(size, dims.if_zero(other - 1, size, other), "sizes {} and {} do not broadcast together")
    return size_tensor(common, op.stored(0).dtype)


def range_(op: Operation) -> Node:
    start, limit, step = (op.scalar(position) for position in range(3))
    if is_float(start.dtype):
        (count,) = sizes_in(elementwise.apply(_float_count, start, limit, step))
        require_at_most(0, count, _NEVER_ENDS)
    else:
        count = _integer_count(*sizes_in(start), *sizes_in(limit), *sizes_in(step))
    places = elementwise.cast(emit(ops.Iota(count)), start.dtype)
    return elementwise.add(elementwise.multiply(places, step), start)


_NEVER_ENDS = "the step of a range must lead from its start to its limit"


def _float_count(start: Expr, limit: Expr, step: Expr) -> Expr:
    """Count the elements of a range of floats, or give -1 if there is no such count."""
    steps = (limit - start) / step
    return scalar.select((steps >= 0) & (steps < 2**31), scalar.cast(scalar.call("ceil", steps), INT32), -1)


def _integer_count(start: Dim, limit: Dim, step: Dim) -> Dim:
    sign = dims.if_negative(step, -1, 1)
    require_at_most(1, step * sign, _NEVER_ENDS)
    require_at_most(0, (limit - start) * sign, _NEVER_ENDS)
    return dims.maximum(dims.ceil_div((limit - start) * sign, step * sign), 0)


def one_hot(op: Operation) -> Node:
    """Lower ONE_HOT. An index that is negative, or beyond the depth, turns nothing on."""
    indices, (depth,) = op.indices(0), op.sizes(1, count=1)
    require_at_most(0, depth, "the depth must be at least {}, not {}")
    axis = axis_of(op.options(OneHotOptions).axis, indices.rank + 1)
    places = reshape(emit(ops.Iota(dims.maximum(depth, 0))), [dims.maximum(depth, 0), *[1] * (indices.rank - axis)])
    return elementwise.apply(
        lambda index, place, on, off: scalar.select(functions.equal(scalar.cast(index, INT64), place), on, off),
        expand_dims(indices, [axis]),
        places,
        op.scalar(2),
        op.scalar(3),
    )


LOWERINGS: dict[str, Lowering] = {
    "BROADCAST_ARGS": broadcast_args,
    "FILL": fill,
    "ONE_HOT": one_hot,
    "RANGE": range_,
    "RANK": rank,
    "ZEROS_LIKE": zeros_like,
}
