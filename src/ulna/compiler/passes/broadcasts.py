"""Moves the broadcast of a dynamic size out from between attention's two products, so that they can be fused."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.compiler.passes.rewriting import is_weight, reapply, rewrite
from ulna.ir import ops
from ulna.ir.dims import Shape
from ulna.ir.graph import Graph, Node, ordered, readers_of
from ulna.layers.builder import emit

_ELEMENTWISE = (ops.Map, ops.Quantize, ops.Dequantize, ops.Broadcast)
_MOST_NODES = 64
"""Between the scores and their broadcast."""


def hoist_broadcasts(graph: Graph) -> Graph:
    """Scores that a mask may enlarge are computed at full size, from queries and keys with a stride of 0 or not.

    A product with weights is left as it is: in the runs that do broadcast, it would repeat far more work than it saves.
    """
    regions = {node: region for node in graph.nodes if (region := _region_of(node))}
    moving, readers = set(regions).union(*regions.values()), readers_of(graph.nodes if regions else ())
    # What stays for another reader would be computed twice.
    staying = {*graph.roots, *(node for node in moving - set(regions) if not moving.issuperset(readers[node]))}
    chosen = {node for node, region in regions.items() if staying.isdisjoint(region)}
    originals = iter(graph.nodes)  # the rule sees these in order, each on its rewritten inputs
    return rewrite(graph, lambda node, _: _hoisted(node) if next(originals) in chosen else None) if chosen else graph


def _enlarged_axes(broadcast: Node) -> list[int]:
    return [axis for axis, size in enumerate(broadcast.inputs[0].shape) if size != broadcast.shape[axis]]


def _hoisted(node: Node) -> Node | None:
    if not (region := _region_of(node)):
        return None
    axes = _enlarged_axes(node)
    enlarged: dict[Node, Node] = {}
    for each in region:
        shape = tuple(node.shape[axis] if axis in axes else size for axis, size in enumerate(each.shape))
        if isinstance(each.op, ops.MatMul):
            a, b = each.inputs
            inputs = [_broadcast(a, (*shape[:-1], a.shape[-1])), _broadcast(b, (*shape[:-2], b.shape[-2], shape[-1]))]
        else:
            inputs = [enlarged.get(old) or _broadcast(old, shape) for old in each.inputs]
        op = type(each.op)(shape) if isinstance(each.op, ops.Reshape | ops.Broadcast) else each.op
        enlarged[each] = reapply(each, *inputs, op=op)
    return enlarged[node.inputs[0]]


def _region_of(broadcast: Node) -> list[Node]:
    """The nodes that lead to a Broadcast from products of two computed tensors, and that it can pass."""
    if not isinstance(broadcast.op, ops.Broadcast):
        return []
    (x,), axes = broadcast.inputs, _enlarged_axes(broadcast)
    passable: set[Node] = set()
    pending = [x]
    while pending and len(passable) < _MOST_NODES:
        if _keeps_apart(node := pending.pop(0), axes) and node not in passable:
            passable.add(node)
            pending += node.inputs
    region: list[Node] = []
    for node in ordered([x], within=passable):
        is_scores = isinstance(node.op, ops.MatMul) and not any(map(is_weight, node.inputs))
        is_dynamic = all(axis < node.rank and not isinstance(node.shape[axis], int) for axis in axes)
        if is_dynamic and (is_scores or (node in passable and any(each in region for each in node.inputs))):
            region.append(node)
    return region if x in region else []


def _keeps_apart(node: Node, axes: Sequence[int]) -> bool:
    """Whether each place along these axes of the result comes from the same place of the inputs alone."""
    match node.op:
        case ops.Softmax(axis):
            return axis not in axes
        case ops.Reduce(_, reduced):
            return set(reduced).isdisjoint(axes)
        case ops.Reshape(shape):
            count = max(axes, default=0) + 1
            return shape[:count] == node.inputs[0].shape[:count]
    return isinstance(node.op, _ELEMENTWISE)


def _broadcast(x: Node, shape: Shape) -> Node:
    """Broadcast the dynamic axes of `x`, and leave the others to the primitive that reads it."""
    shape = tuple(old if isinstance(old, int) else new for old, new in zip(x.shape, shape, strict=True))
    return x if shape == x.shape else emit(ops.Broadcast(shape), x)
