"""Resizing, sampling and rearranging the pixels of pictures."""

from __future__ import annotations

from ulna.errors import ModelError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.importers.onnx.lowerings import resizing
from ulna.importers.onnx.lowerings.windows import channels_first, channels_last
from ulna.ir import dims
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr
from ulna.layers.builder import require_equal, size_scalar, sizes_in
from ulna.layers.nn import resize, sampling
from ulna.layers.tensor.elementwise import add, apply, cast, clamp, multiply, subtract, widened
from ulna.layers.tensor.movement import narrow, places, reshape, squeeze, transpose
from ulna.layers.tensor.padding import EdgeMode


def _blocks(layer: Layer) -> tuple[Node, int, bool]:
    """The picture with its channels last, the side of a block, and whether a block's pixels are outermost in depth."""
    x, side = layer.input(), layer.integer("blocksize")
    if x.rank != 4 or side < 1:
        raise ModelError(f"blocks of size {side} do not suit {x.type}")
    return channels_last(x), side, layer.choice("mode", "DCR", "CRD") == "DCR"


def depth_to_space(layer: Layer) -> Node:
    x, side, pixels_first = _blocks(layer)
    batch, height, width, depth = x.shape
    require_equal(depth % (side * side), 0, "the channels do not fall into blocks: {} are left over")
    channels = depth // (side * side)
    x = reshape(x, (batch, height, width, *((side, side, channels) if pixels_first else (channels, side, side))))
    x = transpose(x, (0, 1, 3, 2, 4, 5) if pixels_first else (0, 1, 4, 2, 5, 3))
    return channels_first(reshape(x, (batch, height * side, width * side, channels)))


def space_to_depth(layer: Layer) -> Node:
    x, side, pixels_first = _blocks(layer)
    batch, height, width, channels = x.shape
    for length in (height, width):
        require_equal(length % side, 0, "the picture does not fall into blocks: {} pixels are left over")
    x = reshape(x, (batch, height // side, side, width // side, side, channels))
    x = transpose(x, (0, 1, 3, 2, 4, 5) if pixels_first else (0, 1, 3, 5, 2, 4))
    return channels_first(reshape(x, (batch, height // side, width // side, channels * side * side)))


def _entry(x: Node, place: int) -> Node:
    return squeeze(narrow(x, -1, place, 1), [-1])


def grid_sample(layer: Layer) -> Node:
    x, grid, aligns = channels_last(layer.input(0)), widened(layer.input(1)), layer.flag("align_corners")
    mode = layer.choice("mode", "linear", "bilinear", "nearest", "cubic", "bicubic")
    edges_by_name: dict[str, EdgeMode | None] = {
        "zeros": None,
        "border": "edge",
        "reflection": "reflect" if aligns else "symmetric",
    }
    edges = edges_by_name[layer.choice("padding_mode", *edges_by_name)]
    if grid.rank != x.rank:
        raise ModelError(f"a grid of {grid.type} does not suit an input of rank {x.rank}")
    require_equal(grid.shape[-1], x.rank - 2, "the grid has {} coordinates for {} spatial axes")

    def in_pixels(unit: Expr, length: Expr) -> Expr:
        return (unit + 1) * 0.5 * (length - 1) if aligns else ((unit + 1) * length - 1) * 0.5

    # The grid lists the innermost axis first.
    coordinates = [
        apply(in_pixels, _entry(grid, x.rank - 3 - axis), cast(size_scalar(length), grid.dtype))
        for axis, length in enumerate(x.shape[1:-1])
    ]
    if mode == "nearest":
        return channels_first(sampling.sample_nearest(x, coordinates, edges))
    kind = resize.cubic(-0.75) if mode.endswith("cubic") else resize.TRIANGLE
    return channels_first(sampling.sample_filtered(x, coordinates, edges, kind))


def affine_grid(layer: Layer) -> Node:
    given, size, aligns = layer.input(0), sizes_in(layer.input(1)), layer.flag("align_corners")
    rank = len(size) - 2
    if rank < 1 or given.rank != 3:
        raise ModelError(f"matrices {given.type} do not suit a size of {len(size)} axes")
    for found, wanted in zip(given.shape, (size[0], rank, rank + 1), strict=True):
        require_equal(found, wanted, "the matrices have an axis of size {} where the grid needs {}")
    theta = reshape(widened(given), (given.shape[0], *[1] * rank, rank, rank + 1))
    grid = _entry(theta, rank)
    for axis, length in enumerate(size[2:]):
        span = dims.maximum(length - 1, 1) if aligns else length
        operands = (places(length, 1 + axis, rank + 2), size_scalar(length - 1), size_scalar(span))
        unit = apply(lambda at, last, steps: (2 * at - last) / steps, *(cast(each, theta.dtype) for each in operands))
        grid = add(grid, multiply(_entry(theta, rank - 1 - axis), unit))
    return cast(grid, given.dtype)


def roi_align(layer: Layer) -> Node:
    x, boxes, pictures = channels_last(layer.input(0)), widened(layer.input(1)), layer.input(2)
    bins, samples = (
        [layer.integer(f"output_{name}", 1) for name in ("height", "width")],
        layer.integer("sampling_ratio", 0),
    )
    if (x.rank, boxes.rank, pictures.rank) != (4, 2, 1) or min(bins) < 1 or samples < 0:
        raise ModelError(f"{bins} bins of {samples} samples in boxes {boxes.type} do not suit {x.type}")
    require_equal(boxes.shape[1], 4, "a box has {} numbers rather than {}")
    require_equal(boxes.shape[0], pictures.shape[0], "there are {} boxes but {} batch indices")
    modes = ("half_pixel", "output_half_pixel")
    is_shifted = layer.choice("coordinate_transformation_mode", *modes[:: 1 if layer.opset >= 16 else -1]) == modes[0]
    scale = layer.real("spatial_scale", 1.0)
    boxes = apply(lambda edge: edge * scale - (0.5 if is_shifted else 0), boxes)
    left, top, right, bottom = (_entry(boxes, place) for place in range(4))
    extents = [clamp(subtract(end, start), None if is_shifted else 1) for start, end in ((top, bottom), (left, right))]
    takes_max = layer.choice("mode", "avg", "max") == "max"
    return channels_first(sampling.align_regions(x, pictures, [top, left], extents, bins, samples, takes_max=takes_max))


LOWERINGS: dict[str, Lowering] = {
    "AffineGrid": affine_grid,
    "DepthToSpace": depth_to_space,
    "GridSample": grid_sample,
    "Resize": resizing.resize,
    "RoiAlign": roi_align,
    "SpaceToDepth": space_to_depth,
    "Upsample": resizing.upsample,
}
