"""Reading pictures, `[batch, spatial..., channels]`, at coordinates that come from data."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ulna.errors import UnsupportedError
from ulna.ir import dims, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import FLOAT32, INT32, INT64, is_float
from ulna.layers.builder import constant, size_scalar, sizes_in
from ulna.layers.nn import resize
from ulna.layers.nn.patches import flat_index
from ulna.layers.tensor.elementwise import add, apply, call, cast, divide, multiply, widened
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import along, expand_dims, places, reshape
from ulna.layers.tensor.padding import EDGE_SOURCES, EdgeMode
from ulna.layers.tensor.reduction import reduce


def sample_nearest(x: Node, coordinates: Sequence[Node], edges: EdgeMode | None) -> Node:
    """Take the pixel nearest to each point.

    Each spatial axis has coordinates `[batch, points...]`. Without `edges`, the picture is surrounded by zeros.
    """
    return _read(x, [cast(call("rint", each), INT64) for each in coordinates], edges)


def sample_filtered(x: Node, coordinates: Sequence[Node], edges: EdgeMode | None, kind: resize.Filter) -> Node:
    """Sample as `sample_nearest` does, but interpolate."""
    _require_floats(x)
    first, count = coordinates[0].rank, len(coordinates)
    taps, weights = [], []
    for axis, coordinate in enumerate(coordinates):
        centre = expand_dims(coordinate, range(first, first + count))
        offset = add(places(2 * kind.support, first + axis, centre.rank), constant(1 - kind.support, INT64))
        below = call("floor", centre)
        taps.append(add(cast(below, INT64), offset))
        distance = apply(lambda at, whole, step: abs(at - whole - step), centre, below, cast(offset, centre.dtype))
        weights.append(apply(kind.weight, distance))
    weight = expand_dims(functools.reduce(multiply, weights), [-1])
    terms = apply(resize.weighted, widened(_read(x, taps, edges)), weight)
    return cast(reduce("add", terms, range(first, first + count), keep_axes=False), x.dtype)


def _read(x: Node, taps: Sequence[Node], edges: EdgeMode | None) -> Node:
    batch, *lengths, channels = x.shape
    if edges is not None:
        taps = [apply(EDGE_SOURCES[edges], tap, size_scalar(n)) for tap, n in zip(taps, lengths, strict=True)]
    index, is_inside = flat_index(taps, lengths)
    picked = gather(reshape(x, (batch, dims.product(lengths), channels)), index, 1, 1)
    return picked if edges else apply(scalar.select, expand_dims(is_inside, [-1]), picked, constant(0, x.dtype))


def _require_floats(x: Node) -> None:
    if not is_float(x.dtype):
        raise UnsupportedError(f"interpolation of unquantized {x.dtype} is not supported")


def align_regions(
    x: Node,
    pictures: Node,
    starts: Sequence[Node],
    extents: Sequence[Node],
    bins: Sequence[int],
    samples: int,
    *,
    takes_max: bool,
) -> Node:
    """Divides regions into bins, and pools a grid of linear samples in each, to give `[regions, bins..., channels]`.

    `pictures` is a vector with each region's place in the batch. `starts` and `extents` hold a vector for each spatial
    axis. A bin has `samples` points along each axis or, if that is 0, one for each pixel that it spans. The maximum is
    that of the weighted corners, not of their sums, as in the networks that were trained with it.
    """
    _require_floats(x)
    batch, *lengths, channels = x.shape
    count = len(lengths)
    rank = 1 + 2 * count
    taps, weights, is_used, points = [], [], constant(True), constant(1, FLOAT32)
    for axis, length in enumerate(lengths):
        start, extent = (along(each[axis], 0, rank) for each in (starts, extents))
        width = divide(extent, constant(bins[axis], extent.dtype))
        per_bin, most = _points_per_bin(width, samples)
        corners = places(2 * most, 1 + count + axis, rank)
        point = cast(divide(corners, constant(2, INT64)), width.dtype)
        centre = apply(
            lambda origin, step, cell, number, total: origin + cell * step + (number + 0.5) * step / total,
            *(start, width, cast(places(bins[axis], 1 + axis, rank), width.dtype), point, per_bin),
        )
        taps.append(apply(_corner_place, centre, corners))
        weights.append(apply(_corner_weight, centre, corners, cast(size_scalar(length), width.dtype)))
        is_used, points = call("and", is_used, call("lt", point, per_bin)), multiply(points, cast(per_bin, FLOAT32))
    within, _ = flat_index(taps, lengths)
    index = add(multiply(along(cast(pictures, INT64), 0, rank), size_scalar(dims.product(lengths))), within)
    elements = widened(gather(reshape(x, (batch * dims.product(lengths), channels)), index))
    terms = apply(resize.weighted, elements, expand_dims(functools.reduce(multiply, weights), [-1]))
    neutral = constant(float("-inf") if takes_max else 0, terms.dtype)
    terms = apply(scalar.select, expand_dims(is_used, [-1]), terms, neutral)
    pooled = reduce("max" if takes_max else "add", terms, range(1 + count, rank), keep_axes=False)
    points = along(cast(points, pooled.dtype), 0, pooled.rank)
    result = apply(lambda total, n: scalar.select(n > 0, total if takes_max else total / n, 0), pooled, points)
    return cast(result, x.dtype)


def _points_per_bin(width: Node, samples: int) -> tuple[Node, Dim]:
    """Return the number of samples in a bin for each region, and the largest."""
    if samples > 0:
        return constant(samples, width.dtype), samples
    counts = apply(lambda each: functions.maximum(resize.round_up(each), 0), width)
    (most,) = sizes_in(reduce("max", cast(counts, INT32), [0]))
    return counts, dims.maximum(most, 1)


def _corner_place(centre: Expr, corner: Expr) -> Expr:
    """Return a pixel next to a point.

    An even `corner` is the pixel before the point, and an odd one the pixel after it.
    """
    return scalar.cast(functions.maximum(centre, 0), INT64) + (corner & 1)


def _corner_weight(centre: Expr, corner: Expr, length: Expr) -> Expr:
    """Return the weight of a pixel next to a point.

    A point within a pixel of the picture is moved onto it, and one further off reads zero.
    """
    moved = functions.clamp(centre, 0, length - 1)
    fraction = moved - resize.round_down(moved)
    weight = scalar.select(functions.equal(corner & 1, 0), 1 - fraction, fraction)
    return scalar.select((centre >= -1) & (centre <= length), weight, 0)
