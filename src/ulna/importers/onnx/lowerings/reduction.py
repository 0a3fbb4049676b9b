"""The Reduce operators, ArgMax and ArgMin."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ulna import scalar
from ulna.importers.onnx.layer import Layer
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.layers import reduction
from ulna.layers.elementwise import add, apply, call, cast, multiply, subtract, widened
from ulna.layers.movement import squeeze
from ulna.scalar.dtypes import FLOAT64, INT64, is_float


def _operands(layer: Layer, axes_input_since: int = 18) -> tuple[Node, Sequence[int]]:
    x, is_noop_allowed = layer.input(), layer.flag("noop_with_empty_axes")
    return x, layer.axes(1, axes_input_since) or (() if is_noop_allowed else range(x.rank))


def _finished(layer: Layer, result: Node, axes: Sequence[int]) -> Node:
    """A result that still has the reduced axes, in the input's type and the shape that the layer asks for."""
    result = cast(result, layer.input().dtype)
    return result if layer.flag("keepdims", True) else squeeze(result, axes)


def _real(x: Node) -> Node:
    return widened(x) if is_float(x.dtype) else cast(x, FLOAT64)


def reduce(kind: ops.Reduction, layer: Layer) -> Node:
    x, axes = _operands(layer)
    return _finished(layer, reduction.reduce(kind, x, axes), axes)


def reduce_sum(layer: Layer) -> Node:
    x, axes = _operands(layer, axes_input_since=13)
    return _finished(layer, reduction.reduce("add", x, axes), axes)


def reduce_mean(layer: Layer) -> Node:
    x, axes = _operands(layer)
    return _finished(layer, reduction.mean(x, axes), axes)


def reduce_l1(layer: Layer) -> Node:
    x, axes = _operands(layer)
    return _finished(layer, reduction.reduce("add", call("abs", x), axes), axes)


def reduce_l2(layer: Layer) -> Node:
    x, axes = _operands(layer)
    return _finished(layer, call("sqrt", _sum_of_squares(_real(x), axes)), axes)


def reduce_sum_square(layer: Layer) -> Node:
    x, axes = _operands(layer)
    return _finished(layer, _sum_of_squares(widened(x), axes), axes)


def _sum_of_squares(x: Node, axes: Sequence[int]) -> Node:
    return reduction.reduce("add", multiply(x, x), axes)


def reduce_log_sum(layer: Layer) -> Node:
    x, axes = _operands(layer)
    return _finished(layer, call("log", reduction.reduce("add", _real(x), axes)), axes)


def reduce_log_sum_exp(layer: Layer) -> Node:
    """The greatest element is taken out first, lest the powers overflow; but not an infinite one, which gives NaN."""
    x, axes = _operands(layer)
    x = _real(x)
    shift = apply(lambda top: scalar.select(abs(top) < math.inf, top, 0), reduction.reduce("max", x, axes))
    total = reduction.reduce("add", call("exp", subtract(x, shift)), axes)
    return _finished(layer, add(call("log", total), shift), axes)


def arg_reduce(kind: ops.Reduction, layer: Layer) -> Node:
    axis, keep_axis, last = layer.integer("axis", 0), layer.flag("keepdims", True), layer.flag("select_last_index")
    return reduction.arg_reduce(kind, layer.input(), axis, INT64, keep_axis=keep_axis, last=last)
