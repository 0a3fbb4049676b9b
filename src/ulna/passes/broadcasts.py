"""Moves the broadcast of a dynamic size out from between attention's two products, so that they can be fused."""

from __future__ import annotations

from ulna.dims import Shape
from ulna.ir import ops
from ulna.ir.graph import Graph, Node
from ulna.layers.builder import emit
from ulna.passes.rewriting import IsShared, reapply, rewrite

_ELEMENTWISE = (ops.Map, ops.Quantize, ops.Dequantize)
_FURTHEST = 8
"""The most layers between the scores and their broadcast."""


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
    return _enlarged(x, node.shape, is_shared, _FURTHEST)


def _enlarged(x: Node, shape: Shape, is_shared: IsShared, reach: int) -> Node | None:
    """`x` computed with this shape. None unless it comes from a product of two computed tensors."""
    if is_shared(x) or not reach:
        return None
    if isinstance(x.op, ops.MatMul) and not any(map(_is_weight, x.inputs)):
        a, b = x.inputs
        return reapply(
            x, _broadcast(a, (*shape[:-1], a.shape[-1])), _broadcast(b, (*shape[:-2], b.shape[-2], shape[-1]))
        )
    keeps_rows = isinstance(x.op, ops.Softmax) and x.shape[x.op.axis] == shape[x.op.axis]
    if not (keeps_rows or isinstance(x.op, _ELEMENTWISE)):
        return None
    found = [_enlarged(each, _along_own_axes(each, shape), is_shared, reach - 1) for each in x.inputs]
    if not any(found):
        return None
    return reapply(x, *(new or _broadcast(old, shape) for old, new in zip(x.inputs, found, strict=True)))


def _is_weight(x: Node) -> bool:
    return x.array is not None or (bool(x.inputs) and all(each.array is not None for each in x.inputs))


def _along_own_axes(x: Node, shape: Shape) -> Shape:
    return tuple(old if isinstance(old, int) else new for old, new in zip(x.shape, shape, strict=True))


def _broadcast(x: Node, shape: Shape) -> Node:
    shape = _along_own_axes(x, shape)
    return x if shape == x.shape else emit(ops.Broadcast(shape), x)
