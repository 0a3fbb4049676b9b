"""Arithmetic, comparisons, activations and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ulna import scalar
from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.ir.graph import Node
from ulna.layers import elementwise
from ulna.layers.builder import constant
from ulna.layers.movement import reshape
from ulna.scalar import Expr, functions
from ulna.scalar.dtypes import DType, is_float


def unary(function: Callable[[Expr], Expr]) -> Lowering:
    return lambda layer: elementwise.apply(function, layer.input())


def binary(function: Callable[[Expr, Expr], Expr]) -> Lowering:
    return lambda layer: elementwise.apply(function, *layer.inputs(2))


def variadic(function: Callable[[Expr, Expr], Expr]) -> Lowering:
    return lambda layer: functools.reduce(functools.partial(elementwise.apply, function), layer.inputs())


def _on_reals(function: Callable[[Expr], Expr], x: Node) -> Node:
    """A formula of several steps, which half floats go through in float32."""
    if not is_float(x.dtype):
        raise UnsupportedError(f"only floats are supported, not {x.dtype}")
    return elementwise.cast(elementwise.apply(function, elementwise.widened(x)), x.dtype)


def power(layer: Layer) -> Node:
    return elementwise.power(*layer.inputs(2))


def reciprocal(layer: Layer) -> Node:
    return _on_reals(lambda x: 1 / x, layer.input())


def where(layer: Layer) -> Node:
    return elementwise.apply(scalar.select, *layer.inputs(3))


def relu(layer: Layer) -> Node:
    return elementwise.clamp(layer.input(), low=0)


def leaky_relu(layer: Layer) -> Node:
    alpha = layer.real("alpha", 0.01)
    return _on_reals(lambda x: scalar.select(x < 0, x * alpha, x), layer.input())


def sigmoid(layer: Layer) -> Node:
    return _on_reals(functions.sigmoid, layer.input())


def hard_sigmoid(layer: Layer) -> Node:
    alpha, beta = layer.real("alpha", 0.2), layer.real("beta", 0.5)
    return _on_reals(lambda x: functions.clamp(x * alpha + beta, 0, 1), layer.input())


def hard_swish(layer: Layer) -> Node:
    return _on_reals(lambda x: x * functions.clamp(x * (1 / 6) + 0.5, 0, 1), layer.input())


def clip(layer: Layer) -> Node:
    x = layer.input()
    for position, name, op in ((1, "min", "max"), (2, "max", "min")):
        if layer.opset >= 11:
            bound = layer.optional(position)
        else:
            bound = elementwise.cast(constant(layer.real(name)), x.dtype) if layer.has(name) else None
        if bound is not None:
            if bound.size != 1:
                raise ModelError(f"{name} must be one number, not {bound.type}")
            x = elementwise.call(op, x, reshape(bound, ()))
    return x


def cast(layer: Layer) -> Node:
    return _cast(layer, layer.dtype("to"))


def cast_like(layer: Layer) -> Node:
    return _cast(layer, layer.input(1).dtype)


def _cast(layer: Layer, dtype: DType) -> Node:
    layer.disregard("saturate", "round_mode")  # these concern only 8-bit floats
    return elementwise.cast(layer.input(), dtype)
