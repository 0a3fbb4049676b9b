"""Merges sibling products: those that give an attention its queries, keys and values from one tensor.

The wide product makes its rows ready once, is shared out better among threads, and ends at one barrier. Attention
reads its parts where they lie. Other siblings stay apart, since their readers would copy the parts or lose an epilogue.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ulna.compiler.passes.rewriting import VIEWS, IsShared, as_binary, reapply, rewrite
from ulna.ir import ops
from ulna.ir.dims import Dim
from ulna.ir.graph import Graph, Node
from ulna.ir.scalar.dtypes import FLOAT32, INT8
from ulna.layers.builder import constant, crediting, emit
from ulna.layers.tensor import elementwise, movement

_IDENTITIES = {"add": -0.0, "mul": 1.0}
"""Each leaves every float as it is, down to the sign of a zero."""


class _Step(NamedTuple):
    """A map in an epilogue, and which of its inputs comes from the product. The others are rows."""

    node: Node
    place: int


class _Projection(NamedTuple):
    """A product with constant weights, its epilogue, and the views through which attention reads it."""

    product: Node
    steps: list[_Step]
    views: list[Node]


def merge_siblings(graph: Graph) -> Graph:
    return rewrite(graph, _merge) if any(isinstance(node.op, ops.Attention) for node in graph.nodes) else graph


def _merge(node: Node, is_shared: IsShared) -> Node | None:
    if not isinstance(node.op, ops.Attention) or len(set(node.inputs[:3])) < 3:
        return None
    families: dict[object, dict[int, _Projection]] = {}
    for place, operand in enumerate(node.inputs[:3]):
        if found := _projection(operand, is_shared):
            left, weights = found.product.inputs
            families.setdefault((found.product.op, left, weights.dtype), {})[place] = found
    family = max(families.values(), key=len, default={})
    if len(family) < 2 or (merged := _merged([*family.values()])) is None:
        return None
    inputs = list(node.inputs)
    start: Dim = 0
    for place, (product, _, views) in family.items():
        with crediting(product.sources):
            inputs[place] = movement.narrow(merged, -1, start, product.shape[-1])
        for view in views:
            inputs[place] = reapply(view, inputs[place])
        start += product.shape[-1]
    return reapply(node, *inputs)


def _projection(x: Node, is_shared: IsShared) -> _Projection | None:
    """Trace an operand of attention back to its product, through tensors that nothing else reads."""
    steps: list[_Step] = []
    views: list[Node] = []
    while not is_shared(x) and not isinstance(x.op, ops.MatMul):
        if step := _as_step(x):
            steps, x = [step, *steps], x.inputs[step.place]
        elif isinstance(x.op, VIEWS) and all(len(each.node.inputs) == 1 for each in steps):
            views, x = [x, *views], x.inputs[0]
        else:
            return None
    if is_shared(x) or is_shared(weights := x.inputs[1]):
        return None
    # Wider integers had a zero point, and may fit a dot of bytes only while they are apart.
    is_plain = weights.array is not None and weights.dtype in (FLOAT32, INT8) and set(weights.shape[:-2]) <= {1}
    return _Projection(x, steps, views) if is_plain else None


def _as_step(x: Node) -> _Step | None:
    places = [place for place, each in enumerate(x.inputs) if each.array is None and each.shape == x.shape]
    if not isinstance(x.op, ops.Map) or len(places) != 1:
        return None
    others = (each for place, each in enumerate(x.inputs) if place != places[0])
    return _Step(x, places[0]) if all(set(each.shape[:-1]) <= {1} for each in others) else None


def _merged(siblings: Sequence[_Projection]) -> Node | None:
    """Make one product and one epilogue, or return None if the epilogues differ by more than scales and shifts."""
    products, waiting = [each.product for each in siblings], [list(each.steps) for each in siblings]
    shapes = [(*[1] * (each.rank - 1), each.shape[-1]) for each in products]

    def joined(parts: Sequence[Node]) -> Node:
        if len(set(parts)) == 1 and parts[0].size == 1:
            return parts[0]
        return movement.concat([*map(movement.broadcast_to, parts, shapes)], -1)

    with crediting(source for each in products for source in each.sources):
        merged = emit(products[0].op, products[0].inputs[0], joined([each.inputs[1] for each in products]))
    while any(waiting):
        heads = [steps[0] if steps else None for steps in waiting]
        if len({head and (head.node.op, head.place) for head in heads}) == 1:
            taken = [steps.pop(0) for steps in waiting]
            operands = enumerate(zip(*(each.node.inputs for each in taken), strict=True))
            with crediting(source for each in taken for source in each.node.sources):
                merged = emit(taken[0].node.op, *(merged if i == taken[0].place else joined(x) for i, x in operands))
        elif merged.dtype == FLOAT32 and (found := _scales_or_shifts(heads)):
            operation, amounts = found
            taken = [steps.pop(0) for steps, amount in zip(waiting, amounts, strict=True) if amount]
            with crediting(source for each in taken for source in each.node.sources):
                row = joined([amount or constant(_IDENTITIES[operation], FLOAT32) for amount in amounts])
                merged = elementwise.call(operation, merged, row)
        else:
            return None
    return merged


def _scales_or_shifts(heads: Sequence[_Step | None]) -> tuple[str, list[Node | None]] | None:
    """Find the constant that each of these steps adds, if any does, or else the one that each multiplies by."""
    found = [as_binary(head.node) if head else None for head in heads]
    for operation in _IDENTITIES:
        amounts = [each[2] if each and each[0] == operation and each[2].array is not None else None for each in found]
        if any(amounts):
            return operation, amounts
    return None
