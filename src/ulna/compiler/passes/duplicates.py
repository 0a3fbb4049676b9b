"""Computes once what a model computes several times."""

from __future__ import annotations

from ulna.compiler.passes.rewriting import IsShared, rewrite
from ulna.ir import ops
from ulna.ir.graph import Graph, Node


def merge_duplicates(graph: Graph) -> Graph:
    first: dict[tuple[ops.Op | int, tuple[Node, ...]], Node] = {}

    def earlier_twin(node: Node, _: IsShared) -> Node:
        what = id(node.op.array) if isinstance(node.op, ops.Const) else node.op
        return first.setdefault((what, node.inputs), node)

    return rewrite(graph, earlier_twin)
