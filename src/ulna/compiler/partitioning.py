"""Cuts a graph into as few partitions as its backends and its measured sizes allow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ulna.backend import Backend, Partition
from ulna.ir import ops
from ulna.ir.graph import Graph, Node, symbols_in

GENERATED = (ops.Const, ops.DimValue, ops.Iota)
"""These depend on no data. Each partition that reads one has its own copy, and no backend is chosen for them."""


def partition(graph: Graph, chosen: Mapping[Node, Backend | None]) -> list[tuple[Backend | None, Partition]]:
    """Put each node in the earliest partition of its backend that can have its inputs and its sizes.

    None stands for the runtime, which takes branches and loops.
    """
    backends: list[Backend | None] = []
    members: list[list[Node]] = []
    home: dict[Node, int] = {}
    ready: dict[Node, int] = {}  # the first partition that can see a node which belongs to none
    measured_from = {symbol: measure.node for measure in graph.measures for symbol in measure.symbols}
    for node in graph.nodes:
        measured = (
            [measured_from[each] for each in symbols_in(node.op) if each in measured_from] if measured_from else []
        )
        after_sizes = [home[each] + 1 if each in home else ready[each] for each in measured]
        after_inputs = [home[each] if each in home else ready[each] for each in node.inputs]
        earliest = max(after_sizes + after_inputs, default=0)
        if node not in chosen:
            ready[node] = earliest
            continue
        backend = chosen[node]
        home[node] = next((i for i in range(earliest, len(backends)) if backends[i] is backend), len(backends))
        if home[node] == len(backends):
            backends.append(backend)
            members.append([])
        members[home[node]].append(node)

    exported = {*graph.roots, *(each for node in home for each in node.inputs if home.get(each) != home[node])}
    return [(backend, _enclosed(nodes, exported)) for backend, nodes in zip(backends, members, strict=True)]


def _enclosed(nodes: Sequence[Node], exported: set[Node]) -> Partition:
    inside = set(nodes)
    needed = dict.fromkeys(each for node in nodes for each in node.inputs if each not in inside)
    generated = [node for node in needed if isinstance(node.op, GENERATED)]
    inputs = [node for node in needed if not isinstance(node.op, GENERATED)]
    return Partition(tuple(inputs), (*generated, *nodes), tuple(node for node in nodes if node in exported))
