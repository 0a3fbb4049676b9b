"""Moves the broadcast of a dynamic size out from between attention's two products, so that they can be fused."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.dims import Shape
from ulna.ir import ops
from ulna.ir.graph import Graph, Node, ordered, readers_of
from ulna.layers.builder import emit
from ulna.passes.rewriting import IsShared, reapply, rewrite

_ELEMENTWISE = (ops.Map, ops.Quantize, ops.Dequantize)
_MOST_NODES = 64
"""Between the scores and their broadcast."""


def hoist_broadcasts(graph: Graph) -> Graph:
    """Scores that a mask may enlarge are computed at full size, from queries and keys with a stride of 0 or not.

    A product with weights is left as it is: in the runs that do broadcast, it would repeat far more work than it saves.
    """
    return rewrite(graph, _hoist)


def _hoist(node: Node, is_shared: IsShared) -> Node | None:
    if not isinstance(node.op, ops.Broadcast):
        return None
    (x,) = node.inputs
    if any(old == 1 != new for old, new in zip(x.shape, node.shape, strict=True)):
        return None
    axes = [axis for axis in range(x.rank) if x.shape[axis] != node.shape[axis]]
    region = _from_scores(x, axes)
    readers = readers_of(region)
    # What another layer reads as well would be computed twice.
    if x not in region or any(is_shared(each) and len(readers[each]) < 2 for each in region):
        return None
    enlarged: dict[Node, Node] = {}
    for each in region:
        shape = tuple(node.shape[axis] if axis in axes else size for axis, size in enumerate(each.shape))
        if isinstance(each.op, ops.MatMul):
            a, b = each.inputs
            inputs = [_broadcast(a, (*shape[:-1], a.shape[-1])), _broadcast(b, (*shape[:-2], b.shape[-2], shape[-1]))]
        else:
            inputs = [enlarged.get(old) or _broadcast(old, shape) for old in each.inputs]
        enlarged[each] = reapply(each, *inputs)
    return enlarged[x]


def _from_scores(x: Node, axes: Sequence[int]) -> list[Node]:
    """The nodes that lead to `x` from products of two computed tensors, and keep the places along `axes` apart."""
    passable: set[Node] = set()
    pending = [x]
    while pending and len(passable) < _MOST_NODES:
        if _keeps_apart(node := pending.pop(0), axes) and node not in passable:
            passable.add(node)
            pending += node.inputs
    region: list[Node] = []
    for node in ordered([x], within=passable):
        is_scores = isinstance(node.op, ops.MatMul) and not any(map(_is_weight, node.inputs))
        is_dynamic = all(node.shape[axis] != 1 for axis in axes)
        if is_dynamic and (is_scores or (node in passable and any(each in region for each in node.inputs))):
            region.append(node)
    return region


def _keeps_apart(node: Node, axes: Sequence[int]) -> bool:
    match node.op:
        case ops.Softmax(axis):
            return axis not in axes
        case ops.Reduce(_, reduced):
            return set(reduced).isdisjoint(axes)
    return isinstance(node.op, _ELEMENTWISE)


def _is_weight(x: Node) -> bool:
    return x.array is not None or (bool(x.inputs) and all(each.array is not None for each in x.inputs))


def _broadcast(x: Node, shape: Shape) -> Node:
    """Broadcast the dynamic axes of `x`, and leave the others to the primitive that reads it."""
    shape = tuple(old if isinstance(old, int) else new for old, new in zip(x.shape, shape, strict=True))
    return x if shape == x.shape else emit(ops.Broadcast(shape), x)
