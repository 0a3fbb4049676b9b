"""MediaPipe's pair of operators: a max pool that notes where each maximum was, and its inverse.

A note is a float, whose whole part counts the taps of the window by rows.
"""

from __future__ import annotations

import struct

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.tflite.lowerings.activations import activated
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.ir import dims, ops, scalar
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import FLOAT32, INT64
from ulna.layers.builder import constant, size_scalar
from ulna.layers.nn import patches, windows
from ulna.layers.tensor.elementwise import add, apply, call, cast, divide, multiply, subtract
from ulna.layers.tensor.movement import broadcast_to, places, reshape
from ulna.layers.tensor.ordering import scatter_elements

_OPTIONS = struct.Struct("<6i")
"""The start of LiteRT's C structure for a pool: padding, strides and size (each across, then down), and activation."""

_PADDINGS: dict[int, windows.Padding] = {1: "same", 2: "valid"}
_ACTIVATIONS = dict(enumerate(["NONE", "RELU", "RELU_N1_TO_1", "RELU6"]))

_NOTE_FRACTION = 0.1
"""MediaPipe adds this, so that a device's rounding cannot change the whole part."""


def max_pooling_with_argmax(op: Operation) -> tuple[Node, Node]:
    x, (padding, strides, size, activation) = op.floats(0, rank=4), _options(op)
    window = windows.window_over(x, size, strides, padding=padding)
    maxima, width = windows.pool("max", x, window), size_scalar(x.shape[2])
    flat = patches.places_of_maxima(x, maxima, window)
    down, across = (
        subtract(divide(flat, width), _origins(window, 0)),
        subtract(call("rem", flat, width), _origins(window, 1)),
    )
    notes = apply(lambda row, column: scalar.cast(row * size[1] + column, FLOAT32) + _NOTE_FRACTION, down, across)
    return activated(maxima, activation), notes


def max_unpooling(op: Operation) -> Node:
    """Put each maximum back in its window.

    The result is larger by the window's size, whatever the strides. Padding and activation play no part.
    """
    x, taps, (_, strides, size, _) = op.floats(0, rank=4), cast(op.floats(1, rank=4), INT64), _options(op)
    batch, height, width, channels = x.shape
    lengths = height * size[0], width * size[1]
    before = tuple(
        dims.maximum((n - 1) * (stride - k), 0) // 2
        for n, stride, k in zip((height, width), strides, size, strict=True)
    )
    window, row = ops.Window(size, strides, (1, 1), before, (height, width)), constant(size[1], INT64)
    coordinates = add(_origins(window, 0), divide(taps, row)), add(_origins(window, 1), call("rem", taps, row))
    flat, is_inside = patches.flat_index(coordinates, lengths)
    # A note that points outside the picture becomes an index that the scatter reports.
    targets = apply(scalar.select, is_inside, flat, size_scalar(dims.product(lengths)))
    zeros = broadcast_to(constant(0, x.dtype), (batch, dims.product(lengths), channels))
    targets, x = (reshape(each, (batch, height * width, channels)) for each in (targets, x))
    return reshape(scatter_elements(zeros, targets, x, 1), (batch, *lengths, channels))


def _origins(window: ops.Window, axis: int) -> Node:
    """Where each window starts along one spatial axis."""
    starts = multiply(places(window.output[axis], 1 + axis, 4), size_scalar(window.strides[axis]))
    return subtract(starts, size_scalar(window.before[axis]))


def _options(op: Operation) -> tuple[windows.Padding, tuple[int, int], tuple[int, int], str]:
    if len(op.custom_options) < _OPTIONS.size:
        raise ModelError("the options must be a padding, two strides, two sizes and an activation")
    padding, stride_w, stride_h, width, height, activation = _OPTIONS.unpack_from(op.custom_options)
    if padding not in _PADDINGS or min(stride_w, stride_h, width, height) < 1:
        raise ModelError("the padding must be SAME or VALID, and the strides and sizes positive")
    if activation not in _ACTIVATIONS:
        raise UnsupportedError(f"fused activation number {activation} is not supported")
    return _PADDINGS[padding], (stride_h, stride_w), (height, width), _ACTIVATIONS[activation]


LOWERINGS: dict[str, Lowering] = {
    "CUSTOM:MaxPoolingWithArgmax2D": max_pooling_with_argmax,
    "CUSTOM:MaxUnpooling2D": max_unpooling,
}
