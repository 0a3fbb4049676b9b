"""The standard's quantization operators: conversions to and from integers, and products of integers."""

from __future__ import annotations

from collections.abc import Callable

from ulna import dims
from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.importers.onnx.lowerings import windows
from ulna.ir.graph import Node
from ulna.layers import integer, quantized
from ulna.layers.builder import axis_of, constant, require_equal
from ulna.layers.elementwise import add, cast, divide, multiply
from ulna.layers.movement import expand_dims, move_axis, narrow, pad, require_stretches_to, reshape, transpose
from ulna.scalar.dtypes import FLOAT32, UINT8, DType, is_integer

# Conversions


def quantize_linear(layer: Layer) -> Node:
    layer.disregard("saturate")  # integers always saturate
    given = layer.optional(2)
    dtype = layer.dtype("output_dtype", UINT8 if given is None else given.dtype)
    if not (is_integer(dtype) and dtype.itemsize <= 2):
        raise UnsupportedError(f"quantizing to {dtype} is not supported")
    precision = layer.dtype("precision", layer.input(1).dtype if layer.opset >= 23 else FLOAT32)

    def convert(x: Node, scale: Node, zero_point: Node) -> Node:
        if precision == FLOAT32 or is_integer(precision):
            return quantized.quantize_with(x, scale, zero_point)
        return quantized.rounded(divide(cast(x, precision), cast(scale, precision)), zero_point)

    return _converted(layer, dtype, convert)


def dequantize_linear(layer: Layer) -> Node:
    x, scale = layer.inputs(2)
    if not is_integer(x.dtype):
        raise UnsupportedError(f"dequantizing {x.dtype} is not supported")
    return cast(_converted(layer, x.dtype, quantized.dequantize_with), layer.dtype("output_dtype", scale.dtype))


def dynamic_quantize_linear(layer: Layer) -> tuple[Node, Node, Node]:
    return quantized.quantize_dynamically(layer.input())


def _converted(layer: Layer, dtype: DType, convert: Callable[[Node, Node, Node], Node]) -> Node:
    """`convert` of the input, and of scales and zero points that broadcast against it."""
    x, *parameters = *layer.inputs(2), zero_point_of(layer, 2, dtype)
    axis, block_size = layer.integer("axis", 1), layer.integer("block_size", 0)
    if block_size < 0:
        raise ModelError(f"a block cannot have {block_size} elements")
    if all(each.size == 1 for each in parameters):
        return convert(x, *map(single, parameters))
    axis = axis_of(axis, x.rank)
    if not block_size:
        return convert(x, *(_along_axis(each, x, axis) for each in parameters))

    # Each block gets an axis of its own. Repeating the scales instead would keep large weights from folding.
    front, length, back = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    count, block = dims.ceil_div(length, block_size), dims.clamp(length, 1, block_size)
    whole = pad(x, [0] * x.rank, [count * block - length if each == axis else 0 for each in range(x.rank)])
    blocks = reshape(whole, (*front, count, block, *back))
    result = convert(blocks, *(_by_block(each, (*front, count, *back), axis) for each in parameters))
    return narrow(reshape(result, (*front, count * block, *back)), axis, 0, length)


def _along_axis(parameter: Node, x: Node, axis: int) -> Node:
    if parameter.size == 1:
        return single(parameter)
    if parameter.rank != 1:
        raise ModelError(f"a scale or zero point must be a number or a vector, not {parameter.type}")
    require_equal(parameter.size, x.shape[axis], "{} parameters do not suit an axis of size {}")
    return reshape(parameter, parameter.shape + (1,) * (x.rank - 1 - axis))


def _by_block(parameter: Node, shape: dims.Shape, axis: int) -> Node:
    if parameter.size == 1:
        return single(parameter)
    if parameter.rank != len(shape):
        raise ModelError(f"parameters of {parameter.type} do not suit blocks of a tensor of rank {len(shape)}")
    for found, wanted in zip(parameter.shape, shape, strict=True):
        require_equal(found, wanted, "{} parameters do not suit {} blocks")
    return expand_dims(parameter, [axis + 1])


# Scales and zero points


def zero_point_of(layer: Layer, position: int, dtype: DType) -> Node:
    """An optional input, which is 0 by default."""
    zero_point = layer.optional(position) or constant(0, dtype)
    if zero_point.dtype != dtype:
        raise ModelError(f"a zero point of {zero_point.dtype} does not suit integers of {dtype}")
    return zero_point


def single(parameter: Node) -> Node:
    """Files write one number as a scalar or as a vector."""
    require_equal(parameter.size, 1, "there are {} scales or zero points where there must be {}")
    return reshape(parameter, ())


def by_row(parameter: Node) -> Node:
    """Of the left operand of a product, for which a vector has a number for each row."""
    if parameter.size == 1:
        return single(parameter)
    return expand_dims(parameter, [1]) if parameter.rank == 1 else parameter


def by_column(parameter: Node) -> Node:
    return single(parameter) if parameter.size == 1 else parameter


def rescaled(total: Node, a_scale: Node, b_scale: Node, y_scale: Node | None = None) -> Node:
    """An integer product in units of `y_scale`, or without that as real numbers. Gives float32."""
    factor = multiply(cast(a_scale, FLOAT32), cast(b_scale, FLOAT32))
    factor = factor if y_scale is None else divide(factor, cast(single(y_scale), FLOAT32))
    require_stretches_to(factor, total.shape)
    return multiply(cast(total, FLOAT32), factor)


# Products


def matmul_integer(layer: Layer) -> Node:
    a, b = layer.inputs(2)
    return integer.matmul(a, by_row(zero_point_of(layer, 2, a.dtype)), b, by_column(zero_point_of(layer, 3, b.dtype)))


def qlinear_matmul(layer: Layer) -> Node:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = layer.inputs(8)
    if 1 in (a.rank, b.rank) and not a_scale.size == b_scale.size == 1:
        raise UnsupportedError("a product with a vector must have one scale for each operand")
    total = integer.matmul(a, by_row(a_zero), b, by_column(b_zero))
    return quantized.rounded(rescaled(total, by_row(a_scale), by_column(b_scale), y_scale), single(y_zero))


def conv_integer(layer: Layer) -> Node:
    x, weights = layer.inputs(2)
    x_zero, weights_zero = zero_point_of(layer, 2, x.dtype), zero_point_of(layer, 3, weights.dtype)
    return move_axis(_convolved(layer, x, x_zero, weights, weights_zero), -1, 1)


def qlinear_conv(layer: Layer) -> Node:
    (x, x_scale, x_zero, weights, weights_scale, weights_zero, y_scale, y_zero) = layer.inputs(8)
    total, bias = _convolved(layer, x, x_zero, weights, weights_zero), layer.optional(8)
    if bias is not None:
        require_equal(bias.size, total.shape[-1], "a bias of {} elements does not suit {} outputs")
        total = add(total, reshape(bias, total.shape[-1:]))
    units = rescaled(total, single(x_scale), by_column(weights_scale), y_scale)
    return move_axis(quantized.rounded(units, single(y_zero)), -1, 1)


def _convolved(layer: Layer, x: Node, x_zero: Node, weights: Node, weights_zero: Node) -> Node:
    """From channels first to channels last."""
    if not weights.rank == x.rank >= 3:
        raise ModelError(f"{x.type} cannot be convolved with {weights.type}")
    x, size = move_axis(x, 1, -1), [dim for dim in weights.shape[2:] if isinstance(dim, int)]
    if len(size) < weights.rank - 2:
        raise UnsupportedError("the weights of a convolution must have a constant shape")
    window = windows.window_of(layer, x, layer.integers("kernel_shape", size))
    weights = transpose(weights, [*range(2, weights.rank), 1, 0])
    return integer.conv(x, single(x_zero), weights, by_column(weights_zero), window, layer.integer("group", 1))


LOWERINGS: dict[str, Lowering] = {
    "ConvInteger": conv_integer,
    "DequantizeLinear": dequantize_linear,
    "DynamicQuantizeLinear": dynamic_quantize_linear,
    "MatMulInteger": matmul_integer,
    "QLinearConv": qlinear_conv,
    "QLinearMatMul": qlinear_matmul,
    "QuantizeLinear": quantize_linear,
}
