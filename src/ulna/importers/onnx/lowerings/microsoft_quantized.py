"""The operators of `com.microsoft` that ONNX Runtime's quantizer writes.

Most are `quantize(layer(dequantize(x)))` in one node, and are spelled out as that for the passes to find.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.importers.onnx.lowerings import recurrent
from ulna.importers.onnx.lowerings import windows as window_options
from ulna.importers.onnx.lowerings.quantized import (
    by_column,
    dequantize_linear,
    qlinear_conv,
    quantize_linear,
    rescaled,
    single,
    with_integer_bias,
    zero_point_of,
)
from ulna.importers.onnx.values import Value
from ulna.ir import dims, scalar
from ulna.ir.graph import Node
from ulna.ir.scalar import functions
from ulna.ir.scalar.dtypes import FLOAT32, DType
from ulna.layers.builder import axis_of, constant
from ulna.layers.nn import windows
from ulna.layers.quantized import conversion, integer
from ulna.layers.tensor import reduction
from ulna.layers.tensor.elementwise import add, apply, cast, multiply, widened
from ulna.layers.tensor.indexing import subscript
from ulna.layers.tensor.movement import concat, move_axis, require_broadcasts_to, reshape

# The QLinear family


def _real(layer: Layer, position: int = 0) -> Node:
    """Dequantize an input that is followed by its scale and zero point."""
    x, scale = layer.input(position), single(layer.input(position + 1))
    return conversion.dequantize_with(x, scale, single(zero_point_of(layer, position + 2, x.dtype)))


def _integers(layer: Layer, y: Node, position: int, dtype: DType) -> Node:
    """Quantize the result by the scale that is the input at `position`, and the zero point that is the next."""
    return conversion.quantize_with(y, single(layer.input(position)), single(zero_point_of(layer, position + 1, dtype)))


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
    """Lower a softmax. Before opset 13, all the axes from `axis` on are normalized together."""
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


def qlinear_conv_in_either_layout(layer: Layer) -> Node:
    return qlinear_conv(layer, has_channels_last=layer.flag("channels_last"))


def channels_last_max_pool(layer: Layer) -> Node:
    x = layer.input()
    return windows.pool("max", x, window_options.pooling_window(layer, x))


def _conversion(standard: Callable[[Layer], Value], layer: Layer) -> Value:
    """Lower a quantization or a dequantization. Unlike the standard's, these have no default axis."""
    if not layer.has("axis") and layer.input(1).size != 1:
        raise UnsupportedError("several scales need an axis")
    return standard(layer)


# Products


def qgemm(layer: Layer) -> Node:
    (a, a_scale, a_zero, b, b_scale, b_zero), bias = layer.inputs(6), layer.optional(6)
    if not a.rank == b.rank == 2:
        raise ModelError(f"{a.type} and {b.type} are not both matrices")
    a, b = (move_axis(x, 0, 1) if layer.flag(name) else x for x, name in ((a, "transA"), (b, "transB")))
    total = integer.matmul(a, single(a_zero), b, by_column(b_zero), may_widen=True)
    if bias is not None:
        require_broadcasts_to(bias, total.shape)
        total = with_integer_bias(total, bias)
    a_scale = multiply(single(a_scale), constant(layer.real("alpha", 1.0), FLOAT32))
    if layer.optional(7) is None and layer.optional(8) is None:
        return rescaled(total, a_scale, by_column(b_scale))
    return conversion.rounded(rescaled(total, a_scale, by_column(b_scale), layer.input(7)), single(layer.input(8)))


def dynamic_quantize_matmul(layer: Layer) -> Node:
    a, b, b_scale = layer.inputs(3)
    return with_bias(_dynamic_product(b, b_scale, zero_point_of(layer, 3, b.dtype), a), layer.optional(4))


def _dynamic_product(weights: Node, scale: Node, zero_point: Node, x: Node) -> Node:
    x, x_scale, x_zero = conversion.quantize_dynamically(x)
    total = integer.matmul(x, x_zero, weights, by_column(zero_point), may_widen=True)
    return rescaled(total, x_scale, by_column(scale))


def dynamic_quantize_lstm(layer: Layer) -> list[Node]:
    """Lower an LSTM with dynamic quantization.

    The input is quantized once for the whole sequence, and the state anew at each step.
    """

    def weights(position: int, scale_position: int) -> recurrent.Weights:
        operands = [layer.input(each) for each in (position, scale_position, scale_position + 1)]
        return lambda direction: partial(_dynamic_product, *(subscript(each, [direction]) for each in operands))

    return recurrent.lstm_with(layer, weights(1, 8), weights(2, 10), size_axis=1)


def matmul_integer_to_float(layer: Layer) -> Node:
    """Lower an integer product with a float result.

    The scales only broadcast against the result, as they did in the Mul that this operator replaces.
    """
    a, b, a_scale, b_scale = layer.inputs(4)
    a_zero, b_zero = zero_point_of(layer, 4, a.dtype), zero_point_of(layer, 5, b.dtype)
    total = integer.matmul(a, single(a_zero), b, by_column(b_zero), may_widen=True)
    return cast(with_bias(rescaled(total, by_column(a_scale), by_column(b_scale)), layer.optional(6)), a_scale.dtype)


def with_bias(x: Node, bias: Node | None) -> Node:
    if bias is None:
        return x
    require_broadcasts_to(bias, x.shape)
    return add(x, widened(bias))


LOWERINGS: dict[str, Lowering] = {
    "DequantizeLinear": partial(_conversion, dequantize_linear),
    "DynamicQuantizeLSTM": dynamic_quantize_lstm,
    "DynamicQuantizeMatMul": dynamic_quantize_matmul,
    "MatMulIntegerToFloat": matmul_integer_to_float,
    "NhwcMaxPool": channels_last_max_pool,
    "QGemm": qgemm,
    "QLinearAdd": partial(_binary, add),
    "QLinearAveragePool": partial(_unary, _average_pool),
    "QLinearConcat": qlinear_concat,
    "QLinearConv": qlinear_conv_in_either_layout,
    "QLinearGlobalAveragePool": partial(_unary, _global_average_pool),
    "QLinearLeakyRelu": partial(_unary, _leaky_relu),
    "QLinearMul": partial(_binary, multiply),
    "QLinearSigmoid": partial(_unary, _sigmoid),
    "QLinearSoftmax": partial(_unary, _softmax),
    "QLinearWhere": qlinear_where,
    "QuantizeLinear": partial(_conversion, quantize_linear),
}
