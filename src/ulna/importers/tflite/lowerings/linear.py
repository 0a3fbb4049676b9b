"""Convolutions and matrix products.

A float input with quantized weights is computed in float32, where LiteRT would round the input to 8 bits first.
"""

from __future__ import annotations

import struct
import typing
from collections.abc import Sequence

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.tflite.lowerings.activations import activated
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.options import (
    BatchMatMulOptions,
    Conv2DOptions,
    Conv3DOptions,
    DepthwiseConv2DOptions,
    FullyConnectedOptions,
    TransposeConvOptions,
)
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import INT8, INT32, is_integer
from ulna.layers.builder import constant, require_equal
from ulna.layers.nn import linear
from ulna.layers.nn.transposed import conv_transpose
from ulna.layers.nn.windows import window_over
from ulna.layers.quantized import integer
from ulna.layers.quantized.conversion import dequantize_bias
from ulna.layers.tensor import elementwise
from ulna.layers.tensor.movement import move_axis, reshape, transpose


def conv_2d(op: Operation) -> Node:
    """Lower CONV_2D. Weights are `[outputs, height, width, channels / groups]`. The file gives no number of groups."""
    x, weights = op.input(0, rank=4), op.input(1, rank=4)
    channels, depth = x.shape[-1], _weights_shape(weights)[-1]
    groups = max(channels // depth, 1) if isinstance(channels, int) else 1
    return _convolve(op, op.options(Conv2DOptions), x, move_axis(weights, 0, -1), groups)


def depthwise_conv_2d(op: Operation) -> Node:
    """Lower DEPTHWISE_CONV_2D.

    Weights are `[1, height, width, outputs]`. Old files get the multiplier wrong, so the shapes come first.
    """
    x, weights, options = op.input(0, rank=4), op.input(1, rank=4), op.options(DepthwiseConv2DOptions)
    channels, outputs = x.shape[-1], _weights_shape(weights)[-1]
    groups = channels if isinstance(channels, int) else outputs // max(options.depth_multiplier, 1)
    return _convolve(op, options, x, move_axis(weights, 0, 2), groups)


def _convolve(
    op: Operation, options: Conv2DOptions | DepthwiseConv2DOptions, x: Node, weights: Node, groups: int
) -> Node:
    window = window_over(
        x,
        _weights_shape(weights)[:2],
        (options.stride_h, options.stride_w),
        (options.dilation_h_factor, options.dilation_w_factor),
        "same" if options.padding == "SAME" else "valid",
    )
    return activated(linear.conv(x, weights, _bias(op), window, groups), options.fused_activation_function)


def conv_3d(op: Operation) -> Node:
    """Lower CONV_3D. Weights are `[depth, height, width, channels, outputs]`."""
    x, weights, options = op.input(0, rank=5), op.input(1, rank=5), op.options(Conv3DOptions)
    window = window_over(
        x,
        _weights_shape(weights)[:3],
        (options.stride_d, options.stride_h, options.stride_w),
        (options.dilation_d_factor, options.dilation_h_factor, options.dilation_w_factor),
        "same" if options.padding == "SAME" else "valid",
    )
    return activated(linear.conv(x, weights, _bias(op), window), options.fused_activation_function)


def transpose_conv(op: Operation) -> Node:
    """Lower TRANSPOSE_CONV.

    The inputs are the result's shape, weights `[outputs, height, width, channels]`, the tensor and a bias.
    """
    x, weights, options = op.input(2, rank=4), move_axis(op.input(1, rank=4), 0, -1), op.options(TransposeConvOptions)
    strides, bias = (options.stride_h, options.stride_w), _bias(op, 3, input_position=2)
    result = _transposed(x, weights, bias, op.sizes(0, count=4), options.padding, strides, (1, 1))
    return activated(result, options.fused_activation_function)


def conv_3d_transpose(op: Operation) -> Node:
    """Lower CONV_3D_TRANSPOSE as TRANSPOSE_CONV, but with weights `[depth, height, width, outputs, channels]`."""
    x, weights, options = op.input(2, rank=5), move_axis(op.input(1, rank=5), -2, -1), op.options(Conv3DOptions)
    strides, bias = (options.stride_d, options.stride_h, options.stride_w), _bias(op, 3, input_position=2)
    dilations = options.dilation_d_factor, options.dilation_h_factor, options.dilation_w_factor
    result = _transposed(x, weights, bias, op.sizes(0, count=5), options.padding, strides, dilations)
    return activated(result, options.fused_activation_function)


_MEDIAPIPE_OPTIONS = struct.Struct("<3i")
"""The start of LiteRT's C structure for a transposed convolution: the padding, and the strides across and down."""

_MEDIAPIPE_PADDINGS = {1: "SAME", 2: "VALID"}


def convolution_2d_transpose_bias(op: Operation) -> Node:
    """Lower MediaPipe's transposed convolution.

    No input gives the result's size, so as in LiteRT it is the one that the file declares.
    """
    options = op.custom_options
    if len(options) < _MEDIAPIPE_OPTIONS.size or any(options[_MEDIAPIPE_OPTIONS.size :]):
        raise UnsupportedError("the options must be a padding and two strides")
    padding, stride_w, stride_h = _MEDIAPIPE_OPTIONS.unpack_from(options)
    if padding not in _MEDIAPIPE_PADDINGS:
        raise ModelError(f"padding {padding} is neither SAME nor VALID")
    x, weights = op.input(0, rank=4), move_axis(op.input(1, rank=4), 0, -1)
    lengths = [size for size in op.output_shape[1:-1] if size is not None]
    if len(lengths) != 2:
        raise UnsupportedError("the file must declare a constant height and width for the result")
    shape = x.shape[0], *lengths, weights.shape[-1]
    return _transposed(x, weights, _bias(op), shape, _MEDIAPIPE_PADDINGS[padding], (stride_h, stride_w), (1, 1))


def _transposed(
    x: Node,
    weights: Node,
    bias: Node | None,
    shape: Sequence[Dim],
    padding: str,
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Node:
    """The gradient of the convolution that would take a tensor of `shape` to one like `x`, with its padding."""
    *size, _, outputs = _weights_shape(weights)
    require_equal(shape[0], x.shape[0], "the result has a batch of {}, but the input has one of {}")
    require_equal(shape[-1], outputs, "the result has {} channels, but the weights are for {}")
    if min(*strides, *dilations) < 1:
        raise ModelError("strides and dilations must be positive")
    before = []
    for length, given, taps, stride, dilation in zip(shape[1:-1], x.shape[1:-1], size, strides, dilations, strict=True):
        span = (taps - 1) * dilation + 1
        count = dims.ceil_div(length if padding == "SAME" else length - span + 1, stride)
        require_equal(count, given, "the result's shape calls for an input of size {}, not {}")
        before.append(dims.maximum((given - 1) * stride + span - length, 0) // 2 if padding == "SAME" else 0)
    return conv_transpose(x, weights, bias, strides, dilations, before, shape[1:-1])


def fully_connected(op: Operation) -> Node:
    """Lower FULLY_CONNECTED.

    Weights are `[outputs, depth]`. Unless it keeps its axes, the input is read as rows of `depth` elements.
    """
    options = op.options(FullyConnectedOptions)
    if options.weights_format != "DEFAULT":
        raise UnsupportedError(f"weights in the format {options.weights_format} are not supported")
    if options.quant_spec.size:
        raise UnsupportedError("a quant_spec is not supported")
    x, weights = op.input(0), op.input(1, rank=2)
    outputs, depth = weights.shape
    result = linear.matmul(x if options.keep_num_dims else reshape(x, [-1, depth]), transpose(weights, [1, 0]))
    if (bias := _bias(op)) is not None:
        require_equal(bias.size, outputs, "a bias of {} elements does not suit {} outputs")
        result = elementwise.add(result, bias)
    return activated(result, options.fused_activation_function)


def batch_matmul(op: Operation) -> Node:
    """Lower BATCH_MATMUL. From int8 to int32 it multiplies the stored numbers, whatever they stand for."""
    options, is_widening = op.options(BatchMatMulOptions), (op.stored(0).dtype, op.output_dtype) == (INT8, INT32)
    a, b = map(op.stored if is_widening else op.input, (0, 1))
    a, b = move_axis(a, -1, -2) if options.adj_x else a, move_axis(b, -1, -2) if options.adj_y else b
    return integer.matmul(a, constant(0, a.dtype), b, constant(0, b.dtype)) if is_widening else linear.matmul(a, b)


def _weights_shape(weights: Node) -> tuple[int, ...]:
    if not all(isinstance(size, int) for size in weights.shape):
        raise UnsupportedError("the weights of a convolution must have a constant shape")
    if 0 in weights.shape:
        raise ModelError(f"weights of shape {list(weights.shape)} are empty")
    return typing.cast("tuple[int, ...]", weights.shape)


def _bias(op: Operation, position: int = 2, input_position: int = 0) -> Node | None:
    """Read a bias as a vector.

    An integer bias is in the units of the sum that it joins, whatever its own record says.
    """
    if not op.has_input(position):
        return None
    bias, of_input, of_weights = reshape(op.stored(position), [-1]), op.quantization(input_position), op.quantization(1)
    if not is_integer(bias.dtype) or of_input is None or of_weights is None:
        return bias
    return dequantize_bias(bias, of_input, of_weights)


LOWERINGS: dict[str, Lowering] = {
    "BATCH_MATMUL": batch_matmul,
    "CONV_2D": conv_2d,
    "CONV_3D": conv_3d,
    "CONV_3D_TRANSPOSE": conv_3d_transpose,
    "CUSTOM:Convolution2DTransposeBias": convolution_2d_transpose_bias,
    "DEPTHWISE_CONV_2D": depthwise_conv_2d,
    "FULLY_CONNECTED": fully_connected,
    "TRANSPOSE_CONV": transpose_conv,
}
