"""Between integers and the real numbers that they stand for."""

from __future__ import annotations

import numpy as np

from ulna.errors import ModelError, UnsupportedError
from ulna.ir import ops, scalar
from ulna.ir.graph import Node
from ulna.ir.reference.movement import numbers
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import FLOAT32, INT64, UINT8, DType, integer_limits, is_float, is_integer
from ulna.ir.types import Quantization, quantization_of
from ulna.layers.builder import emit, require_equal
from ulna.layers.tensor.elementwise import apply, cast, divide, multiply, subtract
from ulna.layers.tensor.movement import common_shape, with_rank
from ulna.layers.tensor.reduction import reduce


def quantize(x: Node, dtype: DType, quantization: Quantization) -> Node:
    if not (is_float(x.dtype) and is_integer(dtype) and dtype.itemsize <= 2):
        raise UnsupportedError(f"quantizing {x.dtype} to {dtype} is not supported")
    _check(x, dtype, quantization)
    return emit(ops.Quantize(dtype, quantization), cast(x, FLOAT32))


def dequantize(x: Node, quantization: Quantization) -> Node:
    """Return the float32 numbers that quantized integers stand for."""
    if not is_integer(x.dtype):
        raise UnsupportedError(f"dequantizing {x.dtype} is not supported")
    _check(x, x.dtype, quantization)
    return emit(ops.Dequantize(quantization), x)


def dequantize_bias(bias: Node, of_input: Quantization, of_weights: Quantization) -> Node:
    """Dequantize a vector of integers in the units of the sum that it joins."""
    if of_input.axis is not None:
        raise UnsupportedError("an input with a scale for each channel cannot take an integer bias")
    with np.errstate(over="ignore"):
        scales = np.array(of_input.scale, FLOAT32) * np.array(of_weights.scale, FLOAT32)
    return dequantize(bias, quantization_of(scales, np.zeros(1), axis=0))


def _check(x: Node, dtype: DType, quantization: Quantization) -> None:
    low, high = integer_limits(dtype)
    zero_points = np.ravel(quantization.zero_point)
    if zero_points.min() < max(low, -(2**31)) or zero_points.max() > min(high, 2**31 - 1):
        raise ModelError(f"a zero point lies outside the range of {dtype}")
    if quantization.axis is not None:
        if not 0 <= quantization.axis < x.rank:
            raise ModelError(f"scales along axis {quantization.axis} do not suit a tensor of rank {x.rank}")
        require_equal(len(zero_points), x.shape[quantization.axis], "{} scales do not suit an axis of size {}")


# With scales and zero points as tensors, which broadcast against `x`. Constant, positive scales along at most one
# axis become Quantize and Dequantize, so that the layers between them run on integers. Others follow the formula.


def quantize_with(x: Node, scale: Node, zero_point: Node) -> Node:
    """Quantize by parameters that are tensors, to the type of the zero point."""
    quantization = _constant_quantization(scale, zero_point, x.rank)
    if quantization is not None:
        return quantize(cast(x, FLOAT32), zero_point.dtype, quantization)
    return rounded(divide(cast(x, FLOAT32), cast(scale, FLOAT32)), zero_point)


def dequantize_with(x: Node, scale: Node, zero_point: Node) -> Node:
    """Dequantize by parameters that are tensors, to float32."""
    if not is_integer(x.dtype):
        raise UnsupportedError(f"dequantizing {x.dtype} is not supported")
    if zero_point.dtype != x.dtype:
        raise ModelError(f"a zero point of {zero_point.dtype} does not suit integers of {x.dtype}")
    quantization = _constant_quantization(scale, zero_point, x.rank)
    if quantization is not None:
        return dequantize(x, quantization)
    exact = FLOAT32 if x.dtype.itemsize <= 2 else INT64
    return multiply(cast(subtract(cast(x, exact), cast(zero_point, exact)), FLOAT32), cast(scale, FLOAT32))


def rounded(units: Node, zero_point: Node) -> Node:
    """`rint(units) + zero_point`, saturated to the type of the zero point."""
    dtype = zero_point.dtype
    if not (is_integer(dtype) and dtype.itemsize <= 2):
        raise UnsupportedError(f"quantizing to {dtype} is not supported")

    def nearest(y: Expr, zero: Expr) -> Expr:
        if zero.op == "literal":
            return scalar.quantize(y, dtype, int(zero.value))
        return scalar.quantize(scalar.call("rint", y) + scalar.cast(zero, FLOAT32), dtype)

    return apply(nearest, cast(units, FLOAT32), zero_point)


def quantize_dynamically(x: Node) -> tuple[Node, Node, Node]:
    """The uint8s, scale and zero point that span the range of `x`, widened to hold 0. All zeros get a scale of 1."""
    if x.dtype != FLOAT32:
        raise UnsupportedError(f"dynamic quantization of {x.dtype} is not supported")
    least, greatest = reduce("min", x, range(x.rank), keep_axes=False), reduce("max", x, range(x.rank), keep_axes=False)

    def step(low: Expr, high: Expr) -> Expr:
        span = functions.maximum(high, 0) - functions.minimum(low, 0)
        return scalar.select(functions.equal(span, 0), 1, span / 255)

    scale = apply(step, least, greatest)
    zero_point = apply(lambda low, unit: scalar.quantize(-functions.minimum(low, 0) / unit, UINT8), least, scale)
    return rounded(divide(x, scale), zero_point), scale, zero_point


def _constant_quantization(scale: Node, zero_point: Node, rank: int) -> Quantization | None:
    scales, zero_points = with_rank(cast(scale, FLOAT32), rank).array, with_rank(zero_point, rank).array
    if scales is None or zero_points is None:
        return None
    shape = numbers(common_shape(scales.shape, zero_points.shape))
    scales, zero_points = np.broadcast_to(scales, shape), np.broadcast_to(zero_points, shape)
    axes = [axis for axis, size in enumerate(scales.shape) if size != 1]
    if len(axes) > 1 or not (scales.size and np.all(np.isfinite(scales) & (scales > 0))):
        return None
    return quantization_of(scales, zero_points, axes[0] if axes else None)
