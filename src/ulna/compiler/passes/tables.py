"""Turns a chain of functions of one 8-bit tensor into a table of its 256 results."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ulna.compiler.passes.rewriting import IsShared, rewrite
from ulna.ir import ops, reference, scalar
from ulna.ir.graph import Graph, Node, Source
from ulna.ir.scalar import meaning
from ulna.ir.scalar.dtypes import BYTES, UINT8, Array
from ulna.layers.builder import constant, crediting, emit
from ulna.layers.tensor import elementwise

_LOOKUP_COST = 32
"""In vector operations for each element. Vector units compute faster than they look up, so short chains stay."""

_MOST_LAYERS = 128
"""A longer chain is cut, where it is 8-bit if it soon is, since each link lists all the layers before it."""


@dataclass(frozen=True)
class _Chain:
    origin: Node
    results: Array
    cost: int
    sources: frozenset[Source]


def tabulate(graph: Graph) -> Graph:
    """A chain with an operation that devices round differently always becomes a table, which fixes its bits."""
    chains: dict[Node, _Chain] = {}

    def chain_of(node: Node) -> _Chain | None:
        if node not in chains and node.dtype in BYTES and node.array is None:
            return _Chain(node, np.arange(256, dtype=UINT8).view(node.dtype), 0, frozenset())
        return chains.get(node)

    def extend(node: Node, _: IsShared) -> Node | None:
        if not isinstance(node.op, ops.Map):
            return None
        earlier = [chain for chain in map(chain_of, node.inputs) if chain is not None]
        if len(earlier) < len(node.inputs) or len({chain.origin for chain in earlier}) != 1:
            return None
        cost = max(chain.cost for chain in earlier)
        cost += sum(
            _LOOKUP_COST if part.op in meaning.INEXACT else bool(part.args) for part in scalar.walk(node.op.expr)
        )
        results = reference.evaluate(node.op, [chain.results for chain in earlier])
        chain = _Chain(earlier[0].origin, results, cost, node.sources.union(*(chain.sources for chain in earlier)))
        if cost >= _LOOKUP_COST:
            with crediting(chain.sources):
                node = emit(ops.Gather(0), constant(results), elementwise.cast(chain.origin, UINT8))
        if len(chain.sources) < _MOST_LAYERS * (1 if node.dtype in BYTES else 2):
            chains[node] = chain
        return node

    return rewrite(graph, extend)
