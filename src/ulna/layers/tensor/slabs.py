"""Gathers and scatters of slabs: blocks of one size, each with a start of its own.

Starts are `[slabs..., len(axes)]`, and hold a coordinate for each of `axes`. On other axes a slab starts at 0. The
slabs themselves are `[slabs..., sizes...]`, with a size for each axis of the data.
"""

from __future__ import annotations

from collections.abc import Sequence

from ulna.errors import ModelError
from ulna.ir import ops, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar import functions
from ulna.ir.scalar.dtypes import INT64
from ulna.layers.builder import constant, require_at_most, require_equal, size_scalar
from ulna.layers.tensor.elementwise import add, apply, cast
from ulna.layers.tensor.indexing import gather_nd
from ulna.layers.tensor.movement import broadcast_to, narrow, pad, places, reshape, stack, transpose
from ulna.layers.tensor.ordering import scatter_nd


def gather_slabs(x: Node, starts: Node, axes: Sequence[int], sizes: Sequence[Dim]) -> Node:
    """Gather a slab at each start. One that would stick out is moved until it fits."""
    firsts = _starts_by_axis(x, starts, axes, sizes)
    for axis, first in firsts.items():
        firsts[axis] = apply(
            lambda at, most: functions.clamp(at, 0, most), first, size_scalar(x.shape[axis] - sizes[axis])
        )
    order, outer = _indexed_first(x, firsts), starts.rank - 1
    picked = gather_nd(transpose(x, order), stack(_coordinates(firsts, starts, sizes), -1))
    return transpose(picked, [*range(outer), *(outer + order.index(axis) for axis in range(x.rank))])


def scatter_slabs(x: Node, starts: Node, axes: Sequence[int], slabs: Node, kind: ops.Reduction | None) -> Node:
    """Scatter a slab at each start. Elements that stick out are dropped: they go to one spare row."""
    outer = starts.rank - 1
    firsts = _starts_by_axis(x, starts, axes, slabs.shape[outer:])
    order, coordinates = _indexed_first(x, firsts), _coordinates(firsts, starts, slabs.shape[outer:])
    is_inside = constant(True)
    for axis, each in zip(firsts, coordinates, strict=True):
        is_inside = apply(lambda rest, at, n: rest & (at >= 0) & (at < n), is_inside, each, size_scalar(x.shape[axis]))
    spare = [constant(-1 if axis == order[0] else 0, INT64) for axis in firsts]
    targets = stack([apply(scalar.select, is_inside, *pair) for pair in zip(coordinates, spare, strict=True)], -1)
    roomy = pad(transpose(x, order), [0] * x.rank, [1, *[0] * (x.rank - 1)])
    result = scatter_nd(roomy, targets, transpose(slabs, [*range(outer), *(outer + axis for axis in order)]), kind)
    return transpose(narrow(result, 0, 0, x.shape[order[0]]), [order.index(axis) for axis in range(x.rank)])


def _starts_by_axis(x: Node, starts: Node, axes: Sequence[int], sizes: Sequence[Dim]) -> dict[int, Node]:
    """Return the slabs' starts on each axis that a slab does not simply span."""
    if len(sizes) != x.rank or not axes or len(set(axes) & set(range(x.rank))) != len(axes):
        raise ModelError(f"slices of shape {list(sizes)} that start on axes {list(axes)} do not suit {x.type}")
    require_equal(starts.shape[-1], len(axes), "a start has {} coordinates, but must have {}")
    firsts = {axis: narrow(cast(starts, INT64), -1, position, 1) for position, axis in enumerate(axes)}
    for axis, (size, length) in enumerate(zip(sizes, x.shape, strict=True)):
        require_at_most(size, length, "a slice of size {} does not fit an axis of size {}")
        if size != length:
            firsts.setdefault(axis, constant(0, INT64))
    return firsts


def _indexed_first(x: Node, firsts: dict[int, Node]) -> list[int]:
    return [*firsts, *(axis for axis in range(x.rank) if axis not in firsts)]


def _coordinates(firsts: dict[int, Node], starts: Node, sizes: Sequence[Dim]) -> list[Node]:
    """Return the coordinates on each indexed axis, as `[slabs..., sizes of the indexed axes...]`."""
    shape = (*starts.shape[:-1], *(sizes[axis] for axis in firsts))
    return [
        broadcast_to(
            add(reshape(first, first.shape[:-1] + (1,) * len(firsts)), places(sizes[axis], position, len(firsts))),
            shape,
        )
        for position, (axis, first) in enumerate(firsts.items())
    ]
