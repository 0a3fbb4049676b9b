"""Operators that scale each element by what lies beside it on the last axis."""

from __future__ import annotations

from ulna.errors import ModelError
from ulna.importers.tflite.lowerings.activations import activated
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.options import L2NormOptions, LocalResponseNormalizationOptions
from ulna.ir import scalar
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import INT64
from ulna.layers.builder import constant
from ulna.layers.nn import normalization
from ulna.layers.tensor import elementwise
from ulna.layers.tensor.reduction import reduce

_LEAST_NORM = 1e-6
"""LiteRT's, which keeps a row of zeros from becoming NaN."""


def l2_normalization(op: Operation) -> Node:
    reals, quantization = op.floats(0), op.quantization(0)
    wide = x = elementwise.widened(reals)
    if quantization is not None and quantization.axis is None:
        # The scale cancels, and a sum of integers is the same in every backend's order.
        x = elementwise.subtract(elementwise.cast(op.stored(0), INT64), constant(quantization.zero_point, INT64))

    def divided(element: Expr, total: Expr) -> Expr:
        norm = functions.maximum(scalar.call("sqrt", scalar.cast(total, wide.dtype)), _LEAST_NORM)
        return scalar.cast(scalar.cast(element, wide.dtype) / norm, reals.dtype)

    result = elementwise.apply(divided, x, reduce("add", elementwise.multiply(x, x), [-1]))
    return activated(result, op.options(L2NormOptions).fused_activation_function)


def local_response_normalization(op: Operation) -> Node:
    """Normalize across neighbouring channels. Unlike ONNX's, `alpha` is not divided by the window's size."""
    x, options = op.floats(0, rank=4), op.options(LocalResponseNormalizationOptions)
    if options.radius < 0:
        raise ModelError(f"the radius must be at least 0, not {options.radius}")
    size = 2 * options.radius + 1
    return normalization.local_response(x, -1, size, alpha=options.alpha, beta=options.beta, bias=options.bias)


def log_softmax(op: Operation) -> Node:
    return normalization.log_softmax(op.floats(0), -1)


LOWERINGS: dict[str, Lowering] = {
    "L2_NORMALIZATION": l2_normalization,
    "LOCAL_RESPONSE_NORMALIZATION": local_response_normalization,
    "LOG_SOFTMAX": log_softmax,
}
