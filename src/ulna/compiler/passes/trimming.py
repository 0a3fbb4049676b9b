"""Cuts off the work that only the layers after the chosen outputs need."""

from __future__ import annotations

from dataclasses import replace

from ulna.ir.dims import Symbol, symbols_of
from ulna.ir.graph import Graph, ordered, symbols_in


def without_later_measures(graph: Graph) -> Graph:
    """Drop the measures that the outputs do not need.

    A measure is a root, so each run would otherwise compute all that leads up to it, and call custom operators.

    One of an earlier layer stays even if no size is taken from it, since its checks may be what the outputs rely on.
    """
    nodes = ordered(port.node for port in graph.outputs)
    names = {name for port in graph.outputs for name in (port.name, *port.aliases)}
    writers = (layer for layer in graph.layers if names.intersection(layer.outputs))
    last = max((layer.position for layer in set(writers).union(*(node.sources for node in nodes))), default=-1)
    used = set[Symbol]().union(
        *(symbols_in(node.op) for node in nodes), *(symbols_of(dim) for node in nodes for dim in node.shape)
    )
    measures, dropped = list(graph.measures), set[Symbol]()
    while measures and used.isdisjoint(measures[-1].symbols):  # from the end, since each may need those before it
        if min((layer.position for layer in measures[-1].node.sources), default=-1) <= last:
            break
        dropped.update(measures.pop().symbols)
    checks = tuple(check for check in graph.checks if dropped.isdisjoint(check.symbols))
    return replace(graph, measures=tuple(measures), checks=checks)
