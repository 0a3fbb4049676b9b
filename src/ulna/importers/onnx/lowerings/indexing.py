"""Gathers and slices."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.errors import ModelError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.importers.onnx.lowerings.movement import axis_marks, marked
from ulna.ir import scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr
from ulna.ir.scalar.dtypes import INT64
from ulna.layers.builder import axis_of, constant, require_equal, size_scalar, sizes_in
from ulna.layers.tensor import indexing
from ulna.layers.tensor.elementwise import apply, cast
from ulna.layers.tensor.indexing import Range
from ulna.layers.tensor.movement import along, move_axis, narrow, places, reshape


def gather(layer: Layer) -> Node:
    return indexing.gather(layer.input(0), layer.input(1), layer.integer("axis", 0))


def gather_nd(layer: Layer) -> Node:
    return indexing.gather_nd(layer.input(0), layer.input(1), layer.integer("batch_dims", 0))


def gather_elements(layer: Layer) -> Node:
    data, indices = layer.inputs(2)
    axis = axis_of(layer.integer("axis", 0), data.rank)
    if indices.rank != data.rank:
        raise ModelError(f"indices {indices.type} do not have the rank of the data, {data.type}")
    for other in range(data.rank):
        data = data if other == axis else narrow(data, other, 0, indices.shape[other])
    picked = indexing.gather(move_axis(data, axis, -1), move_axis(indices, axis, -1), -1, data.rank - 1)
    return move_axis(picked, -1, axis)


def reverse_sequence(layer: Layer) -> Node:
    x, lengths = layer.inputs(2)
    batch_axis, time_axis = layer.integer("batch_axis", 1), layer.integer("time_axis", 0)
    if {batch_axis, time_axis} != {0, 1} or x.rank < 2:
        raise ModelError(f"the batch and time axes must be the first two of {x.type}")
    x = move_axis(x, batch_axis, 0)
    require_equal(lengths.size, x.shape[0], "{} lengths do not suit a batch of {}")

    def source(time: Expr, length: Expr, longest: Expr) -> Expr:
        # A negative length is sent out of range, for the gather to report.
        return scalar.select(length < 0, longest, scalar.select(time < length, length - 1 - time, time))

    sources = apply(source, places(x.shape[1], 1, 2), along(cast(lengths, INT64), 0, 2), size_scalar(x.shape[1]))
    return move_axis(indexing.gather(x, sources, 1, 1), 0, batch_axis)


def trilu(layer: Layer) -> Node:
    x, is_upper = layer.input(), layer.flag("upper", True)
    if x.rank < 2:
        raise ModelError(f"{x.type} holds no matrices")
    diagonal = cast(reshape(layer.optional(1) or constant(0), ()), INT64)

    def kept(element: Expr, zero: Expr, row: Expr, column: Expr, k: Expr) -> Expr:
        return scalar.select(column - row >= k if is_upper else column - row <= k, element, zero)

    return apply(kept, x, constant(0, x.dtype), places(x.shape[-2], 0, 2), places(x.shape[-1], 1, 2), diagonal)


def slice_(layer: Layer) -> Node:
    x = layer.input()
    starts, ends, axes, steps = _slice_lists(layer)
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ModelError(
            f"starts, ends, axes and steps have {len(starts)}, {len(ends)}, {len(axes)} and {len(steps)} entries"
        )
    ranges = [
        Range(marked(row, starts, 0), marked(row, ends, size), marked(row, steps, 1), keeps_first=True)
        if sum(row) != 0
        else Range()
        for row, size in zip(axis_marks(axes, x.rank), x.shape, strict=True)
    ]
    return indexing.subscript(x, ranges)


def _slice_lists(layer: Layer) -> Sequence[Sequence[Dim]]:
    """Read a slice's starts, ends, axes and steps. Those that are left out are empty."""
    if layer.opset < 10:
        return layer.integers("starts"), layer.integers("ends"), layer.integers("axes", ()), ()
    operands = [*layer.inputs(3)[1:], layer.optional(3), layer.optional(4)]
    return [() if each is None else sizes_in(each) for each in operands]


LOWERINGS: dict[str, Lowering] = {
    "Gather": gather,
    "GatherElements": gather_elements,
    "GatherND": gather_nd,
    "ReverseSequence": reverse_sequence,
    "Slice": slice_,
    "Trilu": trilu,
}
