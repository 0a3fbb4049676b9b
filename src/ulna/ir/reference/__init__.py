"""What each primitive means, in plain NumPy. CpuRef runs these functions, and constants are folded with them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ulna.ir import ops, scalar
from ulna.ir.dims import Sizes
from ulna.ir.reference import attention, host, movement, packed, sums
from ulna.ir.scalar.dtypes import INT64, Array
from ulna.ir.types import TensorType


def evaluate(op: ops.Op, inputs: Sequence[Array], function: Callable[..., Array] | None = None) -> Array:
    """Return the result of a primitive whose sizes are all numbers. It may be a view of an input.

    `function` is a Host operator's instance, from a caller that keeps its state from one call to the next.
    """
    if not all(x.size for x in inputs):
        result = op.infer(*(TensorType(x.dtype, x.shape) for x in inputs))
        if result.size == 0:  # NumPy may walk the other axes, which no limit on memory keeps short
            return np.empty(movement.numbers(result.shape), result.dtype)
    with np.errstate(all="ignore"):
        return np.asarray(function(*inputs) if function else _evaluate(op, *inputs))


def _evaluate(op: ops.Op, *inputs: Array) -> Array:
    match op:
        case ops.Const(array):
            return array
        case ops.Iota(int(count)):
            return np.arange(count, dtype=INT64)
        case ops.DimValue(values, shape, dtype):
            return np.array([*map(Sizes({}).as_int64, values)], INT64).astype(dtype).reshape(shape)
        case ops.Map(expr):
            shape = ops.broadcast_shape(*(x.shape for x in inputs))  # NumPy's own takes only 32 axes
            return np.broadcast_to(scalar.evaluate(expr, inputs), movement.numbers(shape))
        case ops.Reshape(shape):
            return inputs[0].reshape(movement.numbers(shape))
        case ops.Transpose(order):
            return inputs[0].transpose(order)
        case ops.Broadcast(shape):
            return np.broadcast_to(inputs[0], movement.numbers(shape))
        case ops.Slice():
            return movement.slice_(op, *inputs)
        case ops.Pad():
            return movement.pad(op, *inputs)
        case ops.Concat(axis):
            return np.concatenate(inputs, axis)
        case ops.Gather():
            return movement.gather(op, *inputs)
        case ops.Scatter():
            return movement.scatter(op, *inputs)
        case ops.Cumulate():
            return sums.cumulate(op, *inputs)
        case ops.Host():
            return host.instantiate(op)(*inputs)
        case ops.Reduce():
            return sums.reduce(op, *inputs)
        case ops.Pool():
            return sums.pool(op, *inputs)
        case ops.MatMul():
            return sums.matmul(op, *inputs)
        case ops.PackedMatMul():
            return packed.matmul(op, *inputs)
        case ops.Attention():
            return attention.attention(op, *inputs)
        case ops.Conv():
            return sums.conv(op, *inputs)
    raise AssertionError(f"{type(op).__name__} has no evaluator")
