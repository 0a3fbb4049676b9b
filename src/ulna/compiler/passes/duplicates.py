"""Computes once what a model computes several times."""

from __future__ import annotations

from collections.abc import Hashable

from ulna.compiler.passes.rewriting import IsShared, rewrite
from ulna.ir.graph import Graph, Node
from ulna.ir.scalar.dtypes import INT64

_FEW_INTEGERS = 4096
"""Lists of positions are made anew for each layer, so they are compared by value. Weights are not worth the time."""


def merge_duplicates(graph: Graph) -> Graph:
    first: dict[tuple[Hashable, tuple[Node, ...]], Node] = {}

    def earlier_twin(node: Node, _: IsShared) -> Node:
        return first.setdefault((_what(node), node.inputs), node)

    return rewrite(graph, earlier_twin)


def _what(node: Node) -> Hashable:
    if (array := node.array) is None:
        return node.op
    return (array.shape, array.tobytes()) if array.dtype == INT64 and array.size <= _FEW_INTEGERS else id(array)
