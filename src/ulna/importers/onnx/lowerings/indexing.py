"""Gathers and slices."""

from __future__ import annotations

from collections.abc import Sequence

from ulna import dims
from ulna.dims import Dim
from ulna.errors import ModelError
from ulna.importers.onnx.layer import Layer
from ulna.ir.graph import Node
from ulna.layers import indexing
from ulna.layers.builder import require_at_most, sizes_in
from ulna.layers.indexing import Range


def gather(layer: Layer) -> Node:
    return indexing.gather(layer.input(0), layer.input(1), layer.integer("axis", 0))


def gather_nd(layer: Layer) -> Node:
    return indexing.gather_nd(layer.input(0), layer.input(1), layer.integer("batch_dims", 0))


def slice_(layer: Layer) -> Node:
    x = layer.input()
    starts, ends, axes, steps = _slice_lists(layer)
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise ModelError(
            f"starts, ends, axes and steps have {len(starts)}, {len(ends)}, {len(axes)} and {len(steps)} entries"
        )
    for axis in axes:
        require_at_most(axis, x.rank - 1, "axis {} is out of range: the last is {}")
        require_at_most(-x.rank, axis, "axis {1} is out of range: the first is {0}")
    axes = [dims.if_negative(axis, axis + x.rank, axis) for axis in axes]

    def range_on(axis: int) -> Range:
        # Even the axes may be given at run time, so the entry for this one is picked by arithmetic.
        hits = [dims.if_zero(each - axis, 1, 0) for each in axes]
        require_at_most(sum(hits), 1, f"axis {axis} is sliced {{}} times")
        if sum(hits) == 0:
            return Range()

        def picked(values: Sequence[Dim], default: Dim) -> Dim:
            return default + sum(hit * (value - default) for hit, value in zip(hits, values, strict=True))

        return Range(picked(starts, 0), picked(ends, x.shape[axis]), picked(steps, 1), keeps_first=True)

    return indexing.subscript(x, [range_on(axis) for axis in range(x.rank)])


def _slice_lists(layer: Layer) -> Sequence[Sequence[Dim]]:
    """Starts, ends, axes and steps. Those that are left out are empty."""
    if layer.opset < 10:
        return layer.integers("starts"), layer.integers("ends"), layer.integers("axes", ()), ()
    operands = [*layer.inputs(3)[1:], layer.optional(3), layer.optional(4)]
    return [() if each is None else sizes_in(each) for each in operands]
