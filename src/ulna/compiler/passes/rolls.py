"""Turns slices of one tensor that are joined again, as in a roll, into a gather, which its readers can fuse."""

from __future__ import annotations

import numpy as np

from ulna.compiler.passes.rewriting import IsShared, rewrite
from ulna.ir import ops
from ulna.ir.graph import Graph, Node
from ulna.ir.scalar.dtypes import INT64
from ulna.layers.builder import constant, crediting, emit

_LONGEST_AXIS = 4096
_SHORTEST_RUN = 16
"""Elements that stay together. Shorter runs are better copied than gathered."""


def gather_rolls(graph: Graph) -> Graph:
    return rewrite(graph, _gathered) if any(isinstance(node.op, ops.Concat) for node in graph.nodes) else graph


def _gathered(node: Node, _: IsShared) -> Node | None:
    if not isinstance(node.op, ops.Concat) or not all(isinstance(each.op, ops.Slice) for each in node.inputs):
        return None
    axis, source, run = node.op.axis, node.inputs[0].inputs[0], node.shape[-1]
    if axis == node.rank - 1 or not isinstance(run, int) or run < _SHORTEST_RUN:
        return None
    ranges = [found for part in node.inputs if (found := _range_of(part, source, axis))]
    if len(ranges) < len(node.inputs) or sum(map(len, ranges)) > _LONGEST_AXIS:
        return None
    with crediting(node.sources.union(*(each.sources for each in node.inputs))):
        places = np.concatenate(ranges)
        if axis and source.op == ops.Gather(axis - 1) and source.rank == source.inputs[0].rank:
            inner, *indices = source.inputs  # a roll along two axes is one gather
            if len(indices) == 1 and (rows := indices[0].array) is not None and rows.ndim == 1:
                return emit(
                    source.op, inner, *(constant(each, INT64) for each in np.meshgrid(rows, places, indexing="ij"))
                )
        return emit(ops.Gather(axis), source, constant(places, INT64))


def _range_of(part: Node, source: Node, axis: int) -> range | None:
    """Return the fixed positions that a slice takes along an axis of `source`, if it takes all of the others."""
    assert isinstance(part.op, ops.Slice)
    cuts = list(zip(part.op.starts, part.op.steps, part.shape, strict=True))
    if part.inputs[0] is not source or any(cuts[i] != (0, 1, size) for i, size in enumerate(source.shape) if i != axis):
        return None
    match cuts[axis]:
        case int(start), int(step), int(count) if step:
            return range(start, start + step * count, step)
    return None
