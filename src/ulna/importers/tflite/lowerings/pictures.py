"""Pooling and resizing of `[batch, height, width, channels]`."""

from __future__ import annotations

from ulna.dims import Dim
from ulna.errors import ModelError
from ulna.importers.tflite.lowerings.activations import activated
from ulna.importers.tflite.operation import Operation
from ulna.importers.tflite.options import Pool2DOptions, ResizeBilinearOptions, ResizeNearestNeighborOptions
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.layers import resize, windows


def average_pool_2d(op: Operation) -> Node:
    x, options = op.input(0, rank=4), op.options(Pool2DOptions)
    return activated(windows.average_pool(x, _window(x, options)), options.fused_activation_function)


def max_pool_2d(op: Operation) -> Node:
    x, options = op.input(0, rank=4), op.options(Pool2DOptions)
    return activated(windows.pool("max", x, _window(x, options)), options.fused_activation_function)


def _window(x: Node, options: Pool2DOptions) -> ops.Window:
    size, strides = (options.filter_height, options.filter_width), (options.stride_h, options.stride_w)
    return windows.window_over(x, size, strides, padding="same" if options.padding == "SAME" else "valid")


def resize_bilinear(op: Operation) -> Node:
    return resize.resize_linear(op.input(0, rank=4), _new_sizes(op), _coordinates(op.options(ResizeBilinearOptions)))


def resize_nearest_neighbor(op: Operation) -> Node:
    coordinates = _coordinates(op.options(ResizeNearestNeighborOptions))
    rounding = resize.round_down if coordinates is resize.asymmetric else resize.round_half_up
    return resize.resize_nearest(op.input(0, rank=4), _new_sizes(op), coordinates, rounding)


def _new_sizes(op: Operation) -> dict[int, Dim]:
    height, width = op.sizes(1, count=2)
    return {1: height, 2: width}


def _coordinates(options: ResizeBilinearOptions | ResizeNearestNeighborOptions) -> resize.Coordinates:
    if options.align_corners and options.half_pixel_centers:
        raise ModelError("align_corners and half_pixel_centers cannot both be set")
    if options.align_corners:
        return resize.align_corners
    return resize.half_pixel if options.half_pixel_centers else resize.asymmetric
