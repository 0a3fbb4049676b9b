"""Resizing, one axis at a time, as gathers and blends.

Positions and weights are computed from an Iota and the sizes. So they fold to constants in a static model, and cost
a short vector for each axis in a dynamic one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from ulna.errors import ModelError, UnsupportedError
from ulna.ir import dims, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import FLOAT32, INT32, INT64, is_float
from ulna.layers.builder import axis_of, require_at_most, size_scalar
from ulna.layers.tensor.elementwise import apply, cast, widened
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import along, places, reshape
from ulna.layers.tensor.reduction import reduce

Coordinates: TypeAlias = Callable[[Expr, Expr, Expr], Expr]
"""Where on an input axis a position of the output lies, from that position and the old and new sizes, in float32."""

Rounding: TypeAlias = Callable[[Expr], Expr]
"""The whole number that stands for a coordinate."""

_LONGEST_AXIS = 2**24
"""Up to here float32 holds every position."""


def asymmetric(position: Expr, old: Expr, new: Expr) -> Expr:
    return position * (old / new)


def half_pixel(position: Expr, old: Expr, new: Expr) -> Expr:
    return (position + 0.5) * (old / new) - 0.5


def align_corners(position: Expr, old: Expr, new: Expr) -> Expr:
    return position * ((old - 1) / functions.maximum(new - 1, 1))


def round_down(coordinate: Expr) -> Expr:
    return scalar.call("floor", coordinate)


def round_half_up(coordinate: Expr) -> Expr:
    # Adding a half first would also carry up the float just below a half.
    below = round_down(coordinate)
    return scalar.select(coordinate - below < 0.5, below, below + 1)


def round_up(coordinate: Expr) -> Expr:
    return scalar.call("ceil", coordinate)


def round_half_down(coordinate: Expr) -> Expr:
    below = round_down(coordinate)
    return scalar.select(coordinate - below <= 0.5, below, below + 1)


def sampling_of(*, aligns_corners: bool, centres_pixels: bool) -> tuple[Coordinates, Rounding]:
    """What TensorFlow's two options mean, which TFLite and Arm NN share."""
    if aligns_corners and centres_pixels:
        raise ModelError("align_corners and half_pixel_centers cannot both be set")
    if aligns_corners or centres_pixels:
        return align_corners if aligns_corners else half_pixel, round_half_up
    return asymmetric, round_down


@dataclass(frozen=True)
class Filter:
    """An element's weight, from its distance to a coordinate. It is zero from `support` on."""

    weight: Callable[[Expr], Expr]
    support: int


TRIANGLE = Filter(lambda distance: functions.maximum(1 - distance, 0), 1)


def cubic(a: float) -> Filter:
    """Keys' filter, whose slope at distance 1 is `a`."""

    def weight(distance: Expr) -> Expr:
        near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
        far = a * (distance - 1) * (distance - 2) * (distance - 2)
        return scalar.select(distance < 1, near, scalar.select(distance < 2, far, 0))

    return Filter(weight, 2)


def weighted(element: Expr, weight: Expr) -> Expr:
    """An element of no weight has no effect, even if it is infinite or NaN."""
    return scalar.select(functions.equal(weight, 0), 0, element * scalar.cast(weight, element.dtype))


def resize_nearest(x: Node, sizes: Mapping[int, Dim], coordinates: Coordinates, rounding: Rounding) -> Node:
    """Resize by the nearest element.

    `sizes` has the new size of each axis that changes. Elements are copied, so they may be of any type.
    """
    for axis, size in _changes(x, sizes):
        x = gather(x, cast(apply(rounding, _sources(x.shape[axis], size, coordinates)), INT32), axis)
    return x


def resize_linear(x: Node, sizes: Mapping[int, Dim], coordinates: Coordinates) -> Node:
    """Resize by linear interpolation.

    `sizes` has the new size of each axis that changes. Beyond an edge, the edge's value goes on.
    """
    if not is_float(x.dtype):
        raise UnsupportedError(f"linear resizing of unquantized {x.dtype} is not supported")
    result = widened(x)
    for axis, size in _changes(x, sizes):
        result = blend_neighbours(result, axis, _sources(x.shape[axis], size, coordinates))
    return cast(result, x.dtype)


def blend_neighbours(x: Node, axis: int, sources: Node) -> Node:
    """Linear interpolation at a vector of coordinates, which lie within the axis."""
    below, above = apply(round_down, sources), apply(round_up, sources)
    weights = cast(apply(lambda source, whole: source - whole, sources, below), x.dtype)

    def blend(first: Expr, second: Expr, weight: Expr, rest: Expr) -> Expr:
        """Interpolate between two values.

        Equal neighbours give their value exactly. A step between them is not taken, since it might be infinite.
        """
        return scalar.select(functions.equal(first, second), first, first * rest + second * weight)

    return apply(
        blend,
        gather(x, cast(below, INT32), axis),
        gather(x, cast(above, INT32), axis),
        along(weights, axis, x.rank),
        along(apply(lambda weight: 1 - weight, weights), axis, x.rank),
    )


def filter_axis(
    x: Node, axis: int, sources: Node, kind: Filter, reach: Dim, squeeze: Node, *, excludes_outside: bool
) -> Node:
    """Take, at each of a vector of coordinates, a weighted mean of the `reach` elements on either side.

    Distances are multiplied by the scalar `squeeze`, so one below 1 widens the filter. Beyond an edge the edge's value
    goes on, unless `excludes_outside` leaves those places out.
    """
    centres, last = along(sources, 0, 2), size_scalar(x.shape[axis] - 1)
    taps = apply(
        lambda centre, tap, first: scalar.cast(round_down(centre), INT64) + tap + first,
        centres,
        places(2 * reach, 1, 2),
        size_scalar(1 - reach),
    )

    def weight(tap: Expr, centre: Expr, factor: Expr, end: Expr) -> Expr:
        value = kind.weight(abs(scalar.cast(tap, FLOAT32) - centre) * factor)
        return scalar.select((tap >= 0) & (tap <= end), value, 0) if excludes_outside else value

    weights = apply(weight, taps, centres, squeeze, last)
    weights = apply(lambda each, total: each / total, weights, reduce("add", weights, [1]))
    picked = gather(x, apply(lambda tap, end: functions.clamp(tap, 0, end), taps, last), axis)
    terms = apply(weighted, picked, reshape(weights, (*weights.shape, *[1] * (x.rank - axis - 1))))
    return reduce("add", terms, [axis + 1], keep_axes=False)


def require_resizable(old: Dim, new: Dim) -> None:
    require_at_most(0, new, "a new size must be at least {}, not {}")
    require_at_most(dims.maximum(old, new), _LONGEST_AXIS, "an axis of size {} is too long to resize: the limit is {}")


def _changes(x: Node, sizes: Mapping[int, Dim]) -> list[tuple[int, Dim]]:
    """List the axes whose size changes.

    Inner axes come first, so that the last and usually largest step moves whole rows.
    """
    by_axis = {axis_of(axis, x.rank): size for axis, size in sizes.items()}
    return [(axis, by_axis[axis]) for axis in sorted(by_axis, reverse=True) if by_axis[axis] != x.shape[axis]]


def _sources(old: Dim, new: Dim, coordinates: Coordinates) -> Node:
    """The coordinate of each new position, brought within the old axis."""
    require_resizable(old, new)

    def source(position: Expr, old_size: Expr, new_size: Expr) -> Expr:
        return functions.clamp(coordinates(position, old_size, new_size), 0, old_size - 1)

    return apply(source, *(cast(each, FLOAT32) for each in (places(new), size_scalar(old), size_scalar(new))))
