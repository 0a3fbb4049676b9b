"""Checks that a graph is fit to hand to a backend. A failure is a fault in Ulna, never in the model."""

from __future__ import annotations

from ulna.ir import ops
from ulna.ir.dims import symbols_of
from ulna.ir.graph import Graph, Node, describe, symbols_in
from ulna.ir.scalar import walk


def verify(graph: Graph, *, allows_composites: bool = False) -> None:
    """Assert that the graph is well formed. Composites are allowed only until the pass that expands them."""
    inputs = {port.node for port in graph.inputs}
    bound = {symbol for port in graph.inputs for dim in port.type.shape for symbol in symbols_of(dim)}
    bound.update(symbol for measure in graph.measures for symbol in measure.symbols)
    for node in graph.nodes:
        assert node in inputs or not isinstance(node.op, ops.Input), f"{_where(node)} is no input of the graph"
        assert symbols_in(node.op) <= bound, f"{_where(node)} uses a symbol that nothing binds"
        is_composite = isinstance(node.op, ops.Composite)
        assert allows_composites or not is_composite, f"{_where(node)} was not expanded"
        assert _operands_fit(node), f"{_where(node)} cannot take {node.inputs}"
    for port in graph.outputs:
        assert (port.node.dtype, port.node.rank) == (port.type.dtype, port.type.rank), f"{port.name} changed its type"


def _where(node: Node) -> str:
    return f"{node} of {describe(node.sources)}"


def _operands_fit(node: Node) -> bool:
    match node.op, node.inputs:
        case ops.Map(expr), inputs:
            return all(inputs[part.data].dtype == part.dtype for part in walk(expr) if part.op == "operand")
        case ops.Reshape(), (x,):
            return x.size == node.size or not (isinstance(x.size, int) and isinstance(node.size, int))
        case ops.Transpose(order), (x,):
            return sorted(order) == list(range(x.rank))
        case ops.Broadcast() | ops.Slice(), (x,):
            return x.rank == node.rank
        case ops.Pad() | ops.Concat(), inputs:
            return all(each.dtype == node.dtype for each in inputs)
        case ops.Conv(), (x, weights):
            return x.rank == weights.rank == node.rank
    return True
