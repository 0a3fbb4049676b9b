"""QuantizeLinear and DequantizeLinear.

Constant, positive scales become Ulna's own Quantize and Dequantize, so that the layers between them run on integers.
Any others are computed by the operator's formula.
"""

from __future__ import annotations

import numpy as np

from ulna import scalar
from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.layer import Layer
from ulna.ir.graph import Node
from ulna.ir.types import Quantization, quantization_of
from ulna.layers import quantized
from ulna.layers.builder import axis_of, constant, require_equal
from ulna.layers.elementwise import apply, cast, divide, multiply, subtract, widened
from ulna.layers.movement import reshape
from ulna.scalar.dtypes import FLOAT32, INT64, UINT8, DType, is_integer


def quantize_linear(layer: Layer) -> Node:
    layer.disregard("saturate")  # integers always saturate
    x, given = layer.input(), layer.optional(2)
    dtype = layer.dtype("output_dtype", UINT8 if given is None else given.dtype)
    if not (is_integer(dtype) and dtype.itemsize <= 2):
        raise UnsupportedError(f"quantizing to {dtype} is not supported")
    scale, zero_point, axis = _parameters(layer, dtype)
    precision = layer.dtype("precision", scale.dtype if layer.opset >= 23 else FLOAT32)
    quantization = _constant_quantization(scale, zero_point, axis)
    if quantization is not None and precision == FLOAT32:
        return quantized.quantize(cast(x, FLOAT32), dtype, quantization)
    units = cast(divide(cast(x, precision), cast(scale, precision)), FLOAT32)
    return apply(
        lambda y, zero: scalar.quantize(scalar.call("rint", y) + zero, dtype), units, cast(zero_point, FLOAT32)
    )


def dequantize_linear(layer: Layer) -> Node:
    x = layer.input()
    if not is_integer(x.dtype):
        raise UnsupportedError(f"dequantizing {x.dtype} is not supported")
    scale, zero_point, axis = _parameters(layer, x.dtype)
    quantization = _constant_quantization(scale, zero_point, axis)
    if quantization is None:
        real = multiply(cast(subtract(cast(x, INT64), cast(zero_point, INT64)), FLOAT32), widened(scale))
    else:
        real = quantized.dequantize(x, quantization)
    return cast(real, layer.dtype("output_dtype", scale.dtype))


def _parameters(layer: Layer, dtype: DType) -> tuple[Node, Node, int | None]:
    """The scales and zero points, shaped to broadcast against the input, and the axis that they lie along."""
    if layer.integer("block_size", 0):
        raise UnsupportedError("quantization in blocks is not supported")
    (x, scale), zero_point = layer.inputs(2), layer.optional(2) or constant(0, dtype)
    axis = layer.integer("axis", 1)
    if zero_point.dtype != dtype:
        raise ModelError(f"a zero point of {zero_point.dtype} does not suit integers of {dtype}")

    def aligned(parameter: Node) -> Node:
        if parameter.size == 1:
            return reshape(parameter, ())
        if parameter.rank != 1:
            raise ModelError(f"a scale or zero point must be a number or a vector, not {parameter.type}")
        require_equal(parameter.size, x.shape[axis_of(axis, x.rank)], "{} parameters do not suit an axis of size {}")
        return reshape(parameter, parameter.shape + (1,) * (x.rank - 1 - axis_of(axis, x.rank)))

    return aligned(scale), aligned(zero_point), None if scale.size == zero_point.size == 1 else axis_of(axis, x.rank)


def _constant_quantization(scale: Node, zero_point: Node, axis: int | None) -> Quantization | None:
    scales = cast(scale, FLOAT32).array
    if scales is None or zero_point.array is None or 0 in (scale.size, zero_point.size):
        return None
    if not np.all(np.isfinite(scales) & (scales > 0)):
        return None
    scales, zero_points = np.broadcast_arrays(scales, zero_point.array)
    return quantization_of(scales, zero_points, axis)
