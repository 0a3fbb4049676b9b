"""Finds the floats that are only ever rounded again, so that a cheaper formula for them cannot show in a result."""

from __future__ import annotations

from collections.abc import Callable

from ulna.ir import ops, scalar
from ulna.ir.graph import Graph, Node, readers_of
from ulna.ir.scalar.dtypes import BYTES, FLOAT32

_MOVES = (ops.Reshape, ops.Transpose, ops.Broadcast, ops.Slice, ops.Pad, ops.Concat, ops.Gather)
_CLAMPS = frozenset(["operand", "literal", "min", "max"])
_PROPORTIONAL = _CLAMPS | {"mul", "div", "neg", "abs", "sqrt"}
_SATURATING = frozenset(["operand", "erf", "tanh"])


def rounded_to_bytes(graph: Graph, least_step: float) -> set[Node]:
    """The floats that are at most moved and clamped before they are quantized to 8 bits, by at least this scale."""

    def is_coarse(node: Node) -> bool:
        if not (isinstance(node.op, ops.Quantize) and node.dtype in BYTES):
            return False
        scale = node.op.quantization.scale
        return (min(scale) if isinstance(scale, tuple) else scale) >= least_step

    return _leading_only_to(graph, is_coarse, lambda node: isinstance(node.op, _MOVES) or _uses_only(node, _CLAMPS))


def free_in_last_bit(graph: Graph) -> set[Node]:
    """The floats whose last bit stays a last bit until something rounds it away.

    A Quantize does, as do erf and tanh, and a product or softmax that is quantized later. No sum of two tensors may
    come before that, since it could cancel, and no floor or comparison.
    """
    quantized = _leading_only_to(graph, lambda node: isinstance(node.op, ops.Quantize), lambda _: True)

    def is_end(node: Node) -> bool:
        is_rounded_anyway = isinstance(node.op, ops.Product | ops.Softmax) and node in quantized
        return is_rounded_anyway or isinstance(node.op, ops.Quantize) or _uses_only(node, _SATURATING)

    def keeps_proportions(node: Node) -> bool:
        return isinstance(node.op, (*_MOVES, ops.Reduce, ops.Pool)) or _uses_only(node, _PROPORTIONAL)

    return _leading_only_to(graph, is_end, keeps_proportions)


def _uses_only(node: Node, operations: frozenset[str]) -> bool:
    return isinstance(node.op, ops.Map) and all(part.op in operations for part in scalar.walk(node.op.expr))


def _leading_only_to(graph: Graph, is_end: Callable[[Node], bool], is_passed: Callable[[Node], bool]) -> set[Node]:
    """The floats from which every path comes to an end, by way of floats that `is_passed` accepts."""
    readers, roots, found = readers_of(graph.nodes), set(graph.roots), set[Node]()
    for node in reversed(graph.nodes):
        is_inner = node.dtype == FLOAT32 and node not in roots
        if is_inner and all(is_end(each) or (each in found and is_passed(each)) for each in readers[node]):
            found.add(node)
    return found
