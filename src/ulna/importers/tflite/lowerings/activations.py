"""Activations, both as operators and fused into others."""

from __future__ import annotations

from collections.abc import Callable

from ulna.errors import UnsupportedError
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.options import GeluOptions, LeakyReluOptions
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import is_float
from ulna.layers.builder import constant
from ulna.layers.tensor import elementwise

_BOUNDS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}


def activated(x: Node, activation: str) -> Node:
    if activation == "NONE":
        return x
    if activation not in _BOUNDS:
        # The schema lists TANH and SIGN_BIT too, but LiteRT skips them, so a file that has one has no clear meaning.
        raise UnsupportedError(f"a fused {activation} is not supported")
    low, high = _BOUNDS[activation]
    return elementwise.clamp(x, 0 if x.dtype.kind == "u" else low, high)


def rectifier(activation: str) -> Lowering:
    return lambda op: activated(op.input(0), activation)


def _of_each(function: Callable[[Expr], Expr]) -> Lowering:
    return lambda op: elementwise.apply(function, op.input(0))


def leaky_relu(op: Operation) -> Node:
    x = op.floats(0)
    return elementwise.apply(functions.prelu, x, constant(op.options(LeakyReluOptions).alpha, x.dtype))


def hard_swish(x: Expr) -> Expr:
    if not is_float(x.dtype):
        raise UnsupportedError(f"unquantized {x.dtype} is not supported")
    return functions.hard_swish(x)


def gelu(op: Operation) -> Node:
    return elementwise.apply(
        functions.gelu_by_tanh if op.options(GeluOptions).approximate else functions.gelu, op.floats(0)
    )


LOWERINGS: dict[str, Lowering] = {
    "ELU": _of_each(functions.elu),
    "GELU": gelu,
    "HARD_SWISH": _of_each(hard_swish),
    "LEAKY_RELU": leaky_relu,
    "LOGISTIC": _of_each(functions.sigmoid),
    "PRELU": lambda op: elementwise.apply(functions.prelu, op.input(0), op.input(1)),
    "RELU": rectifier("RELU"),
    "RELU6": rectifier("RELU6"),
    "RELU_0_TO_1": rectifier("RELU_0_TO_1"),
    "RELU_N1_TO_1": rectifier("RELU_N1_TO_1"),
    "TANH": lambda op: elementwise.call("tanh", op.input(0)),
}
