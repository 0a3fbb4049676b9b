"""Computes once what a model computes several times."""

from __future__ import annotations

from ulna.compiler.passes.rewriting import IsShared, rewrite
from ulna.ir import ops
from ulna.ir.graph import Graph, Node


def merge_duplicates(graph: Graph) -> Graph:
    first: dict[tuple[ops.Op, tuple[Node, ...]], Node] = {}

    def earlier_twin(node: Node, _: IsShared) -> Node:
        return first.setdefault((node.op, node.inputs), node)

    return rewrite(graph, earlier_twin)
