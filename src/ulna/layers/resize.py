"""Resizing, one axis at a time, as gathers and blends.

Positions and weights are computed from an Iota and the sizes. So they fold to constants in a static model, and cost
a short vector for each axis in a dynamic one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

from ulna import dims, scalar
from ulna.dims import Dim
from ulna.errors import UnsupportedError
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.layers.builder import axis_of, emit, require_at_most, size_scalar
from ulna.layers.elementwise import apply, cast, widened
from ulna.layers.indexing import gather
from ulna.layers.movement import reshape
from ulna.scalar import Expr, functions
from ulna.scalar.dtypes import FLOAT32, INT32, is_float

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


def resize_nearest(x: Node, sizes: Mapping[int, Dim], coordinates: Coordinates, rounding: Rounding) -> Node:
    """`sizes` has the new size of each axis that changes. Elements are copied, so they may be of any type."""
    for axis, size in _changes(x, sizes):
        x = gather(x, cast(apply(rounding, _sources(x.shape[axis], size, coordinates)), INT32), axis)
    return x


def resize_linear(x: Node, sizes: Mapping[int, Dim], coordinates: Coordinates) -> Node:
    """`sizes` has the new size of each axis that changes. Beyond an edge, the edge's value goes on."""
    if not is_float(x.dtype):
        raise UnsupportedError(f"linear resizing of unquantized {x.dtype} is not supported")
    result = widened(x)
    for axis, size in _changes(x, sizes):
        sources = _sources(x.shape[axis], size, coordinates)
        below, above = apply(round_down, sources), apply(lambda source: scalar.call("ceil", source), sources)
        weights = cast(apply(lambda source, whole: source - whole, sources, below), result.dtype)
        result = apply(
            lambda first, second, weight: first + (second - first) * weight,
            gather(result, cast(below, INT32), axis),
            gather(result, cast(above, INT32), axis),
            reshape(weights, [size, *[1] * (x.rank - axis - 1)]),
        )
    return cast(result, x.dtype)


def _changes(x: Node, sizes: Mapping[int, Dim]) -> list[tuple[int, Dim]]:
    """Inner axes come first, so that the last and usually largest step moves whole rows."""
    by_axis = {axis_of(axis, x.rank): size for axis, size in sizes.items()}
    return [(axis, by_axis[axis]) for axis in sorted(by_axis, reverse=True) if by_axis[axis] != x.shape[axis]]


def _sources(old: Dim, new: Dim, coordinates: Coordinates) -> Node:
    """The coordinate of each new position, brought within the old axis."""
    require_at_most(0, new, "a new size must be at least {}, not {}")
    require_at_most(dims.maximum(old, new), _LONGEST_AXIS, "an axis of size {} is too long to resize: the limit is {}")

    def source(position: Expr, old_size: Expr, new_size: Expr) -> Expr:
        return functions.clamp(coordinates(position, old_size, new_size), 0, old_size - 1)

    return apply(source, *(cast(each, FLOAT32) for each in (emit(ops.Iota(new)), size_scalar(old), size_scalar(new))))
