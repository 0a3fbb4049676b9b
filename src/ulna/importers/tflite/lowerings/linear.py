"""Convolutions and matrix products.

A float input with quantized weights is computed in float32, where LiteRT would round the input to 8 bits first.
"""

from __future__ import annotations

import typing

import numpy as np

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.tflite.lowerings.activations import activated
from ulna.importers.tflite.operation import Operation
from ulna.importers.tflite.options import (
    BatchMatMulOptions,
    Conv2DOptions,
    DepthwiseConv2DOptions,
    FullyConnectedOptions,
)
from ulna.ir.graph import Node
from ulna.ir.types import quantization_of
from ulna.layers import elementwise, linear
from ulna.layers.builder import require_equal
from ulna.layers.movement import move_axis, reshape, transpose
from ulna.layers.quantized import dequantize
from ulna.layers.windows import window_over
from ulna.scalar.dtypes import FLOAT32, is_integer


def conv_2d(op: Operation) -> Node:
    """Weights are `[outputs, height, width, channels / groups]`. The file gives no number of groups."""
    x, weights = op.input(0, rank=4), op.input(1, rank=4)
    channels, depth = x.shape[-1], _weights_shape(weights)[-1]
    groups = max(channels // depth, 1) if isinstance(channels, int) else 1
    return _convolve(op, op.options(Conv2DOptions), x, move_axis(weights, 0, -1), groups)


def depthwise_conv_2d(op: Operation) -> Node:
    """Weights are `[1, height, width, outputs]`. Old files get the multiplier wrong, so the shapes come first."""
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


def fully_connected(op: Operation) -> Node:
    """Weights are `[outputs, depth]`. Unless it keeps its axes, the input is read as rows of `depth` elements."""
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
    a, b, options = op.input(0), op.input(1), op.options(BatchMatMulOptions)
    return linear.matmul(move_axis(a, -1, -2) if options.adj_x else a, move_axis(b, -1, -2) if options.adj_y else b)


def _weights_shape(weights: Node) -> tuple[int, ...]:
    if not all(isinstance(size, int) for size in weights.shape):
        raise UnsupportedError("the weights of a convolution must have a constant shape")
    if 0 in weights.shape:
        raise ModelError(f"weights of shape {list(weights.shape)} are empty")
    return typing.cast("tuple[int, ...]", weights.shape)


def _bias(op: Operation) -> Node | None:
    """As a vector. An integer bias is in the units of the sum that it joins, whatever its own record says."""
    if not op.has_input(2):
        return None
    bias, of_input, of_weights = reshape(op.stored(2), [-1]), op.quantization(0), op.quantization(1)
    if not is_integer(bias.dtype) or of_input is None or of_weights is None:
        return bias
    if of_input.axis is not None:
        raise UnsupportedError("an input with a scale for each channel cannot take an integer bias")
    with np.errstate(over="ignore"):
        scales = np.array(of_input.scale, FLOAT32) * np.array(of_weights.scale, FLOAT32)
    return dequantize(bias, quantization_of(scales, np.zeros(1), axis=0))
