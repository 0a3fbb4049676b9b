"""Operators that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from ulna.errors import ModelError
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.options import ReducerOptions, SoftmaxOptions
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import INT32, INT64
from ulna.layers.tensor import elementwise, reduction
from ulna.layers.tensor.movement import squeeze


def reducer(kind: ops.Reduction) -> Lowering:
    return lambda op: _reduced(op, partial(reduction.reduce, kind))


def mean(op: Operation) -> Node:
    return _reduced(op, reduction.mean)


def _reduced(op: Operation, function: Callable[[Node, Sequence[int]], Node]) -> Node:
    """Lower a reduction by `function`, which keeps the axes."""
    x, keep_axes = op.input(0), op.options(ReducerOptions).keep_dims
    if op.stored(1).array is None:
        return reduction.over_varying_axes(function, x, op.sizes(1), keep_axes=keep_axes)
    result = function(x, op.axes(1))
    return result if keep_axes else squeeze(result, op.axes(1))


def arg_reducer(kind: ops.Reduction) -> Lowering:
    def lower(op: Operation) -> Node:
        if op.output_dtype not in (INT32, INT64):
            raise ModelError(f"the result must be int32 or int64, not {op.output_dtype}")
        return reduction.arg_reduce(kind, op.input(0), op.axis(1), op.output_dtype, keep_axis=False)

    return lower


def softmax(op: Operation) -> Node:
    beta = op.options(SoftmaxOptions).beta
    return reduction.softmax(elementwise.apply(lambda x: x * beta, op.input(0)), -1)


LOWERINGS: dict[str, Lowering] = {
    "ARG_MAX": arg_reducer("max"),
    "ARG_MIN": arg_reducer("min"),
    "MEAN": mean,
    "REDUCE_ALL": reducer("min"),
    "REDUCE_ANY": reducer("max"),
    "REDUCE_MAX": reducer("max"),
    "REDUCE_MIN": reducer("min"),
    "REDUCE_PROD": reducer("mul"),
    "SOFTMAX": softmax,
    "SUM": reducer("add"),
}
