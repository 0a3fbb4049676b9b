"""The operators of `com.microsoft` that ONNX Runtime's quantizer writes.

Most are `quantize(layer(dequantize(x)))` in one node, and are spelled out as that for the passes to find.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ulna import dims, scalar
from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.importers.onnx.lowerings import windows as window_options
from ulna.importers.onnx.lowerings.quantized import (
    by_column,
    dequantize_linear,
    quantize_linear,
    rescaled,
    single,
    zero_point_of,
)
from ulna.ir.graph import Node
from ulna.layers import integer, linear, quantized, reduction, windows
from ulna.layers.builder import axis_of, constant, require_equal
from ulna.layers.elementwise import add, apply, cast, multiply, subtract, widened
from ulna.layers.movement import concat, move_axis, narrow, require_stretches_to, reshape
from ulna.scalar import functions
from ulna.scalar.dtypes import FLOAT32, UINT8, DType

# The QLinear family


def _real(layer: Layer, position: int = 0) -> Node:
    """An input that is followed by its scale and zero point."""
    x, scale = layer.input(position), single(layer.input(position + 1))
    return quantized.dequantize_with(x, scale, single(zero_point_of(layer, position + 2, x.dtype)))


def _integers(layer: Layer, y: Node, position: int, dtype: DType) -> Node:
    """The result, whose scale is the input at `position`, and whose zero point is the next."""
    return quantized.quantize_with(y, single(layer.input(position)), single(zero_point_of(layer, position + 1, dtype)))


def _binary(combine: Callable[[Node, Node], Node], layer: Layer) -> Node:
    return _integers(layer, combine(_real(layer, 0), _real(layer, 3)), 6, layer.input().dtype)


def _unary(function: Callable[[Layer, Node], Node], layer: Layer) -> Node:
    return _integers(layer, function(layer, _real(layer)), 3, layer.input().dtype)


def _sigmoid(_: Layer, x: Node) -> Node:
    return apply(functions.sigmoid, x)


def _leaky_relu(layer: Layer, x: Node) -> Node:
    alpha = layer.real("alpha", 0.01)
    return apply(lambda y: scalar.select(y < 0, y * alpha, y), x)


def _softmax(layer: Layer, x: Node) -> Node:
    """Before opset 13, all the axes from `axis` on are normalized together."""
    axis = axis_of(layer.integer("axis", -1), x.rank)
    if layer.integer("opset") >= 13:
        return reduction.softmax(x, axis)
    return reshape(reduction.softmax(reshape(x, (*x.shape[:axis], dims.product(x.shape[axis:]))), axis), x.shape)


def _channel_axis(layer: Layer, x: Node) -> int:
    if x.rank < 3:
        raise ModelError(f"{x.type} does not have a batch axis, a channel axis and a spatial axis")
    return -1 if layer.flag("channels_last") else 1


def _average_pool(layer: Layer, x: Node) -> Node:
    channels = _channel_axis(layer, x)
    x = move_axis(x, channels, -1)
    window = window_options.pooling_window(layer, x)
    counted = window_options.declared_padding(layer, x, window) if layer.flag("count_include_pad") else None
    return move_axis(windows.average_pool(x, window, counted), -1, channels)


def _global_average_pool(layer: Layer, x: Node) -> Node:
    channels = _channel_axis(layer, x)
    return move_axis(reduction.mean(move_axis(x, channels, -1), range(1, x.rank - 1)), -1, channels)


def qlinear_concat(layer: Layer) -> Node:
    parts = [_real(layer, position) for position in range(2, len(layer.inputs()), 3)]
    return _integers(layer, concat(parts, layer.integer("axis")), 0, layer.input(1).dtype)


def qlinear_where(layer: Layer) -> Node:
    chosen = apply(scalar.select, layer.input(), _real(layer, 1), _real(layer, 4))
    return _integers(layer, chosen, 7, layer.input(1).dtype)


def _conversion(standard: Callable[[Layer], Node], layer: Layer) -> Node:
    """Unlike the standard's, these have no default axis."""
    if not layer.has("axis") and layer.input(1).size != 1:
        raise UnsupportedError("several scales need an axis")
    return standard(layer)


# Products


def qgemm(layer: Layer) -> Node:
    (a, a_scale, a_zero, b, b_scale, b_zero), bias = layer.inputs(6), layer.optional(6)
    if not a.rank == b.rank == 2:
        raise ModelError(f"{a.type} and {b.type} are not both matrices")
    a, b = (move_axis(x, 0, 1) if layer.flag(name) else x for x, name in ((a, "transA"), (b, "transB")))
    total = integer.matmul(a, single(a_zero), b, by_column(b_zero))
    if bias is not None:
        require_stretches_to(bias, total.shape)
        total = add(total, bias)
    a_scale = multiply(single(a_scale), constant(layer.real("alpha", 1.0), FLOAT32))
    if layer.optional(7) is None and layer.optional(8) is None:
        return rescaled(total, a_scale, by_column(b_scale))
    return quantized.rounded(rescaled(total, a_scale, by_column(b_scale), layer.input(7)), single(layer.input(8)))


def dynamic_quantize_matmul(layer: Layer) -> Node:
    a, b, b_scale = layer.inputs(3)
    a, a_scale, a_zero = quantized.quantize_dynamically(a)
    total = integer.matmul(a, a_zero, b, by_column(zero_point_of(layer, 3, b.dtype)))
    return with_bias(rescaled(total, a_scale, by_column(b_scale)), layer.optional(4))


def matmul_integer_to_float(layer: Layer) -> Node:
    """The scales only broadcast against the result, as they did in the Mul that this operator replaces."""
    a, b, a_scale, b_scale = layer.inputs(4)
    total = integer.matmul(a, single(zero_point_of(layer, 4, a.dtype)), b, by_column(zero_point_of(layer, 5, b.dtype)))
    return cast(with_bias(rescaled(total, by_column(a_scale), by_column(b_scale)), layer.optional(6)), a_scale.dtype)


def with_bias(x: Node, bias: Node | None) -> Node:
    if bias is None:
        return x
    require_stretches_to(bias, x.shape)
    return add(x, widened(bias))


def matmul_n_bits(layer: Layer) -> Node:
    """The weights are dequantized, and the product is taken in float32."""
    layer.disregard("accuracy_level")  # it only allows less accuracy
    (a, packed, scales), zero_points = layer.inputs(3), layer.optional(3)
    depth, columns = layer.integer("K"), layer.integer("N")
    bits, block = layer.integer("bits", 4), layer.integer("block_size")
    if bits not in (2, 4, 8) or layer.flag("weight_prepacked") or packed.size == 0:
        raise UnsupportedError("weights must have 2, 4 or 8 bits, and be neither empty nor packed for a device")
    if min(depth, columns, block) < 1:
        raise ModelError("K, N and block_size must be positive")
    blocks = -(-depth // block)
    by_block = (columns, blocks, 1)
    if zero_points is None:
        zero_points = constant(1 << (bits - 1), FLOAT32)
    else:
        unpacked = _unpacked(zero_points, bits, columns, blocks) if zero_points.dtype == UINT8 else zero_points
        zero_points = reshape(cast(unpacked, FLOAT32), by_block)
    integers = reshape(_unpacked(packed, bits, columns, blocks * block), (columns, blocks, block))
    real = multiply(subtract(cast(integers, FLOAT32), zero_points), reshape(cast(scales, FLOAT32), by_block))
    weights = move_axis(narrow(reshape(real, (columns, blocks * block)), 1, 0, depth), 0, 1)
    return cast(with_bias(linear.matmul(widened(a), weights), layer.optional(5)), a.dtype)


def _unpacked(packed: Node, bits: int, rows: int, count: int) -> Node:
    """`[rows, count]` integers. Each row starts a new byte, and a byte's lowest bits come first."""
    if packed.array is None or packed.dtype != UINT8:
        raise UnsupportedError("packed weights and zero points must be constants of uint8")
    require_equal(packed.size, rows * -(-count * bits // 8), "there are {} packed bytes where there must be {}")
    fields = (packed.array.reshape(rows, -1, 1) >> np.arange(0, 8, bits, dtype=UINT8)) & (2**bits - 1)
    return constant(fields.reshape(rows, -1)[:, :count])


LOWERINGS: dict[str, Lowering] = {
    "DequantizeLinear": partial(_conversion, dequantize_linear),
    "DynamicQuantizeMatMul": dynamic_quantize_matmul,
    "MatMulIntegerToFloat": matmul_integer_to_float,
    "MatMulNBits": matmul_n_bits,
    "QGemm": qgemm,
    "QLinearAdd": partial(_binary, add),
    "QLinearAveragePool": partial(_unary, _average_pool),
    "QLinearConcat": qlinear_concat,
    "QLinearGlobalAveragePool": partial(_unary, _global_average_pool),
    "QLinearLeakyRelu": partial(_unary, _leaky_relu),
    "QLinearMul": partial(_binary, multiply),
    "QLinearSigmoid": partial(_unary, _sigmoid),
    "QLinearSoftmax": partial(_unary, _softmax),
    "QLinearWhere": qlinear_where,
    "QuantizeLinear": partial(_conversion, quantize_linear),
}
