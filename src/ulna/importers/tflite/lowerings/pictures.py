"""Pooling and resizing of `[batch, height, width, channels]`, and pooling of volumes."""

from __future__ import annotations

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.tflite import flexbuffer
from ulna.importers.tflite.lowerings.activations import activated
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.options import Pool2DOptions, ResizeBilinearOptions, ResizeNearestNeighborOptions
from ulna.ir import ops
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.layers.nn import resize, windows
from ulna.layers.tensor import elementwise


def average_pool_2d(op: Operation) -> Node:
    x, options = op.input(0, rank=4), op.options(Pool2DOptions)
    return activated(windows.average_pool(x, _window(x, options)), options.fused_activation_function)


def max_pool_2d(op: Operation) -> Node:
    x, options = op.input(0, rank=4), op.options(Pool2DOptions)
    return activated(windows.pool("max", x, _window(x, options)), options.fused_activation_function)


def l2_pool_2d(op: Operation) -> Node:
    """The root of the mean square, where ONNX's LpPool takes the root of the sum."""
    x, options = elementwise.widened(op.floats(0, rank=4)), op.options(Pool2DOptions)
    roots = elementwise.call("sqrt", windows.average_pool(elementwise.multiply(x, x), _window(x, options)))
    return activated(elementwise.cast(roots, op.input(0).dtype), options.fused_activation_function)


def _window(x: Node, options: Pool2DOptions) -> ops.Window:
    size, strides = (options.filter_height, options.filter_width), (options.stride_h, options.stride_w)
    return windows.window_over(x, size, strides, padding="same" if options.padding == "SAME" else "valid")


def average_pool_3d(op: Operation) -> Node:
    x = op.input(0, rank=5)
    return windows.average_pool(x, _window_3d(x, op))


def max_pool_3d(op: Operation) -> Node:
    x = op.input(0, rank=5)
    return windows.pool("max", x, _window_3d(x, op))


def _window_3d(x: Node, op: Operation) -> ops.Window:
    """Read a 3D pool's window. These custom operators keep the attributes that they have in TensorFlow."""
    options = flexbuffer.read_map(op.custom_options)
    if (layout := options.get("data_format", "NDHWC")) != "NDHWC":
        raise UnsupportedError(f"the data format {layout} is not supported")
    if (padding := options.get("padding")) not in ("SAME", "VALID"):
        raise ModelError(f"the padding must be SAME or VALID, not {padding}")
    size, strides = (_spatial_part(name, options.get(name)) for name in ("ksize", "strides"))
    return windows.window_over(x, size, strides, padding="same" if padding == "SAME" else "valid")


def _spatial_part(name: str, value: object) -> tuple[int, ...]:
    match value:
        case [1, int(depth), int(height), int(width), 1]:
            return depth, height, width
    raise ModelError(f"{name} must be [1, depth, height, width, 1], not {value}")


def resize_bilinear(op: Operation) -> Node:
    coordinates, _ = _sampling(op.options(ResizeBilinearOptions))
    return resize.resize_linear(op.input(0, rank=4), _new_sizes(op), coordinates)


def resize_nearest_neighbor(op: Operation) -> Node:
    coordinates, rounding = _sampling(op.options(ResizeNearestNeighborOptions))
    return resize.resize_nearest(op.input(0, rank=4), _new_sizes(op), coordinates, rounding)


def _new_sizes(op: Operation) -> dict[int, Dim]:
    height, width = op.sizes(1, count=2)
    return {1: height, 2: width}


def _sampling(
    options: ResizeBilinearOptions | ResizeNearestNeighborOptions,
) -> tuple[resize.Coordinates, resize.Rounding]:
    return resize.sampling_of(
        aligns_corners=bool(options.align_corners), centres_pixels=bool(options.half_pixel_centers)
    )


LOWERINGS: dict[str, Lowering] = {
    "AVERAGE_POOL_2D": average_pool_2d,
    "CUSTOM:AveragePool3D": average_pool_3d,
    "CUSTOM:MaxPool3D": max_pool_3d,
    "L2_POOL_2D": l2_pool_2d,
    "MAX_POOL_2D": max_pool_2d,
    "RESIZE_BILINEAR": resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": resize_nearest_neighbor,
}
