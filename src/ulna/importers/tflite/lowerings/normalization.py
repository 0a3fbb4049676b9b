"""Operators that scale each element by what lies beside it on the last axis."""

from __future__ import annotations

from ulna import dims, scalar
from ulna.errors import ModelError
from ulna.importers.tflite.lowerings.activations import activated
from ulna.importers.tflite.operation import Operation
from ulna.importers.tflite.options import L2NormOptions, LocalResponseNormalizationOptions
from ulna.ir.graph import Node
from ulna.layers import elementwise, windows
from ulna.layers.movement import reshape
from ulna.layers.reduction import reduce
from ulna.scalar import functions

_LEAST_NORM = 1e-6
"""LiteRT's, which keeps a row of zeros from becoming NaN."""


def l2_normalization(op: Operation) -> Node:
    x = elementwise.widened(op.floats(0))
    total = reduce("add", elementwise.multiply(x, x), [-1])
    result = elementwise.apply(
        lambda x, total: x / functions.maximum(scalar.call("sqrt", total), _LEAST_NORM), x, total
    )
    return activated(elementwise.cast(result, op.input(0).dtype), op.options(L2NormOptions).fused_activation_function)


def local_response_normalization(op: Operation) -> Node:
    """Unlike ONNX's, `alpha` is not divided by the window's size."""
    x, options = elementwise.widened(op.floats(0, rank=4)), op.options(LocalResponseNormalizationOptions)
    if options.radius < 0:
        raise ModelError(f"the radius must be at least 0, not {options.radius}")
    squares = reshape(elementwise.multiply(x, x), [dims.product(x.shape[:-1]), x.shape[-1], 1])
    window = windows.window_over(squares, [2 * options.radius + 1], padding="same")
    result = elementwise.apply(
        lambda x, total: x * scalar.call("pow", options.bias + options.alpha * total, -options.beta),
        x,
        reshape(windows.pool("add", squares, window), x.shape),
    )
    return elementwise.cast(result, op.input(0).dtype)


def log_softmax(op: Operation) -> Node:
    x = elementwise.widened(op.floats(0))
    shifted = elementwise.subtract(x, reduce("max", x, [-1]))
    total = reduce("add", elementwise.call("exp", shifted), [-1])
    return elementwise.cast(elementwise.subtract(shifted, elementwise.call("log", total)), op.input(0).dtype)
