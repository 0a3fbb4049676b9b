"""Scales queries that are cut from one wide product in its epilogue, rather than in a kernel of their own."""

from __future__ import annotations

import numpy as np

from ulna.compiler.passes.rewriting import VIEWS, IsShared, as_binary, reapply, rewrite
from ulna.ir import dims, ops
from ulna.ir.graph import Graph, Node
from ulna.ir.scalar.dtypes import FLOAT32, Array
from ulna.layers.builder import constant, crediting
from ulna.layers.tensor import elementwise
from ulna.layers.tensor.movement import broadcast_to, reshape


def hoist_sliced_scales(graph: Graph) -> Graph:
    return (
        rewrite(graph, _scale_before_cutting)
        if any(isinstance(node.op, ops.Attention) for node in graph.nodes)
        else graph
    )


def _scale_before_cutting(node: Node, is_shared: IsShared) -> Node | None:
    if not isinstance(node.op, ops.Attention) or len(set(node.inputs[:3])) < 3:
        return None
    paths = [_path_from_slice(each, is_shared) for each in node.inputs[:3]]
    cuts = [path[0] for path in paths if path]
    if len(set(cuts)) < 3 or len({each.inputs[0] for each in cuts}) > 1 or cuts[0].dtype != FLOAT32:
        return None
    scales = [[each for each in path if isinstance(each.op, ops.Map)] for path in paths]
    whole, masks = cuts[0].inputs[0], [mask for mask in map(_mask_of, cuts) if mask is not None]
    if not any(scales) or len(masks) < 3 or len({each.shape for each in masks}) > 1 or np.sum(masks, 0).max() > 1:
        return None
    if not isinstance(whole.op, ops.Reshape) or (axis := _first_axis_of_row(whole, masks[0])) is None:
        return None
    rows = whole.inputs[0]
    for mask, steps in zip(masks, scales, strict=True):
        for step in steps:
            factors = np.where(mask[(0,) * axis], np.asarray(_factor_of(step)), 1)
            with crediting(step.sources):
                row = reshape(broadcast_to(constant(factors, FLOAT32), whole.shape[axis:]), rows.shape[-1:])
                rows = elementwise.multiply(rows, row)
    whole = reapply(whole, rows)
    inputs = list(node.inputs)
    for place, path in enumerate(paths):
        inputs[place] = whole
        for view in (each for each in path if not isinstance(each.op, ops.Map)):
            inputs[place] = reapply(view, inputs[place])
    return reapply(node, *inputs)


def _first_axis_of_row(split: Node, mask: Array) -> int | None:
    """Find the axes into which a reshape splits a row, if the mask lies along those alone."""
    width = split.inputs[0].shape[-1:]
    axes = (axis for axis in range(split.rank) if set(mask.shape[:axis]) <= {1})
    return next((axis for axis in axes if (dims.product(split.shape[axis:]),) == width), None)


def _path_from_slice(x: Node, is_shared: IsShared) -> list[Node]:
    """List a slice and the views and scales that lead from it to `x`, or nothing if there is other work."""
    path = [x]
    while not is_shared(x) and (isinstance(x.op, VIEWS) or _factor_of(x) is not None):
        path.append(x := x.inputs[0])
    return path[::-1] if isinstance(x.op, ops.Slice) and not is_shared(x) else []


def _factor_of(x: Node) -> float | None:
    match as_binary(x):
        case ("mul", _, factor) if factor.array is not None and len(x.inputs) == 1:
            return float(factor.array.item())
    return None


def _mask_of(cut: Node) -> Array | None:
    """Mark the elements that a slice takes, along the axes that it cuts, if those are of a fixed size."""
    assert isinstance(cut.op, ops.Slice)
    shape, places = [], []
    for start, step, count, size in zip(cut.op.starts, cut.op.steps, cut.shape, cut.inputs[0].shape, strict=True):
        match start, step, count, size:
            case 0, 1, _, _ if count == size:
                shape.append(1)
                places.append(slice(None))
            case int(), 1, int(), int():
                shape.append(size)
                places.append(slice(start, start + count))
            case _:
                return None
    mask = np.zeros(shape, bool)
    mask[tuple(places)] = True
    return mask
