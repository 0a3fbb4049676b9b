"""Gives the floats between two quantized tensors the same bits on every device, by `layers.quantized.reproducible`."""

from __future__ import annotations

from ulna.compiler.passes.rewriting import IsShared, reapply, rewrite_by_node
from ulna.ir import control, ops
from ulna.ir.graph import Graph, Node, ordered
from ulna.ir.scalar.dtypes import BYTES, FLOAT32, INT16, is_integer
from ulna.layers.quantized import reproducible

_OPAQUE = ops.Input | ops.Product | ops.Attention | ops.Host | control.Control
"""No formula decides the bits of their floats."""


def make_deterministic(graph: Graph, rounded: set[Node]) -> Graph:
    """Rewrite the floats that lead to the `rounded` tensors, which come from quantizing.

    A node changes for all its readers, so that a position and the weight that goes with it cannot disagree.
    """
    chosen = set(filter(_may_differ, _between_integers(graph, rounded) - _left_to_tables(graph)))
    if not chosen:
        return graph
    return rewrite_by_node(graph, lambda node: _reproducible if node in chosen else None)


def _between_integers(graph: Graph, rounded: set[Node]) -> set[Node]:
    """Find the nodes that are computed from integers alone, and end in a rounding.

    Floats that come from an input or a float product differ already, so what follows keeps its faster form.
    """
    inner: set[Node] = set()
    for node in graph.nodes:
        if not isinstance(node.op, _OPAQUE) and all(is_integer(each.dtype) or each in inner for each in node.inputs):
            inner.add(node)
    # A nearest resize rounds no element, but it does round the positions that it gathers from.
    gathers = {node for node in inner if isinstance(node.op, ops.Gather) and node.dtype in (*BYTES, INT16)}
    return inner.intersection(ordered(rounded | gathers, within=inner))


def _left_to_tables(graph: Graph) -> set[Node]:
    """The functions of one 8-bit tensor, which `passes.tables` makes deterministic more cheaply."""
    origins: dict[Node, Node] = {}
    for node in graph.nodes:
        found = {each if each.dtype in BYTES else origins.get(each) for each in node.inputs}
        is_per_tensor = isinstance(node.op, ops.Dequantize) and node.op.quantization.axis is None
        if (is_per_tensor or isinstance(node.op, ops.Map)) and len(found) == 1 and (origin := found.pop()):
            origins[node] = origin
    return set(origins)


def _may_differ(node: Node) -> bool:
    if isinstance(node.op, ops.Map):
        return reproducible.expression(node.op.expr) is not node.op.expr
    return isinstance(node.op, ops.Reduce | ops.Pool) and node.op.kind in ("add", "mul") and node.dtype == FLOAT32


def _reproducible(node: Node, _: IsShared) -> Node | None:
    match node.op:
        case ops.Map(expr):
            return reapply(node, *node.inputs, op=ops.Map(reproducible.expression(expr)))
        case ops.Reduce("add", axes):
            return reproducible.total(node.inputs[0], axes)
        case ops.Reduce("mul", axes):
            return reproducible.product(node.inputs[0], axes)
        case ops.Pool("add", window):
            return reproducible.window_totals(node.inputs[0], window)
    return None
