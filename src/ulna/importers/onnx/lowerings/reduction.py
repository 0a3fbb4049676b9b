"""The Reduce operators, ArgMax and ArgMin."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from ulna.importers.onnx.layer import Layer, Lowering
from ulna.importers.onnx.lowerings import losses
from ulna.ir import ops, scalar
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import FLOAT64, INT64, is_float
from ulna.layers.builder import sizes_in
from ulna.layers.tensor import reduction
from ulna.layers.tensor.elementwise import add, apply, call, cast, multiply, subtract, widened
from ulna.layers.tensor.movement import squeeze

_Reducer: TypeAlias = Callable[[Node, Sequence[int]], Node]
"""Combines the elements along some axes, which stay with size 1. The result may be of a wider type."""


def reduce(function: _Reducer, layer: Layer, axes_input_since: int = 18) -> Node:
    x, keep_axes, is_noop_allowed = layer.input(), layer.flag("keepdims", True), layer.flag("noop_with_empty_axes")
    given = layer.optional(1) if layer.opset >= axes_input_since else None
    if given is not None and given.array is None and given.size != 0:
        return cast(reduction.over_varying_axes(function, x, sizes_in(given), keep_axes=keep_axes), x.dtype)
    axes = layer.axes(1, axes_input_since) or (() if is_noop_allowed else range(x.rank))
    result = cast(function(x, axes), x.dtype)
    return result if keep_axes else squeeze(result, axes)


def _real(x: Node) -> Node:
    return widened(x) if is_float(x.dtype) else cast(x, FLOAT64)


def _l1(x: Node, axes: Sequence[int]) -> Node:
    return reduction.reduce("add", call("abs", x), axes)


def _l2(x: Node, axes: Sequence[int]) -> Node:
    return call("sqrt", _sum_of_squares(_real(x), axes))


def _sum_of_squares(x: Node, axes: Sequence[int]) -> Node:
    x = widened(x)
    return reduction.reduce("add", multiply(x, x), axes)


def _log_sum(x: Node, axes: Sequence[int]) -> Node:
    return call("log", reduction.reduce("add", _real(x), axes))


def _log_sum_exp(x: Node, axes: Sequence[int]) -> Node:
    """Return `log(sum(exp(x)))`.

    The greatest element is taken out first, lest the powers overflow; but not an infinite one, which gives NaN.
    """
    x = _real(x)
    shift = apply(lambda top: scalar.select(abs(top) < math.inf, top, 0), reduction.reduce("max", x, axes))
    total = reduction.reduce("add", call("exp", subtract(x, shift)), axes)
    return add(call("log", total), shift)


def arg_reduce(kind: ops.Reduction, layer: Layer) -> Node:
    axis, keep_axis, last = layer.integer("axis", 0), layer.flag("keepdims", True), layer.flag("select_last_index")
    return reduction.arg_reduce(kind, layer.input(), axis, INT64, keep_axis=keep_axis, last=last)


LOWERINGS: dict[str, Lowering] = {
    **losses.LOWERINGS,
    "ArgMax": partial(arg_reduce, "max"),
    "ArgMin": partial(arg_reduce, "min"),
    "ReduceL1": partial(reduce, _l1),
    "ReduceL2": partial(reduce, _l2),
    "ReduceLogSum": partial(reduce, _log_sum),
    "ReduceLogSumExp": partial(reduce, _log_sum_exp),
    "ReduceMax": partial(reduce, partial(reduction.reduce, "max")),
    "ReduceMean": partial(reduce, reduction.mean),
    "ReduceMin": partial(reduce, partial(reduction.reduce, "min")),
    "ReduceProd": partial(reduce, partial(reduction.reduce, "mul")),
    "ReduceSum": partial(reduce, partial(reduction.reduce, "add"), axes_input_since=13),
    "ReduceSumSquare": partial(reduce, _sum_of_squares),
}
