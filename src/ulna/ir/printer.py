"""A graph as text, for people."""

from __future__ import annotations

from collections.abc import Iterator

from ulna.ir.control import Control
from ulna.ir.graph import Graph, Node, describe
from ulna.ir.ops import Const, Input
from ulna.ir.scalar import Expr
from ulna.tables import escaped

_LONGEST_SETTING = 120


def format_graph(graph: Graph) -> str:
    """Give a line for each node, with the bodies of a branch or a loop indented below it."""
    return "\n".join(map(escaped, _lines(graph)))


def _lines(graph: Graph) -> Iterator[str]:
    names = {port.node: f"%{port.name}" for port in graph.inputs}
    yield from (f"input {names[port.node]}: {port.node.type}" for port in graph.inputs)
    names.update((node, f"const {node.type}") for node in graph.nodes if isinstance(node.op, Const))
    computed = (node for node in graph.nodes if not isinstance(node.op, Const | Input))
    for number, node in enumerate(computed, len(graph.inputs)):
        names[node] = f"%{number}"
        call = f"{type(node.op).__name__}({', '.join(names[each] for each in node.inputs)})"
        yield f"{names[node]}: {node.type} = {call} {_settings(node)}  # {describe(node.sources)}"
        for body in node.op.bodies if isinstance(node.op, Control) else ():
            yield "  body"
            yield from (f"    {line}" for line in _lines(body))
    yield from (f"measure {list(measure.symbols)} = {names[measure.node]}" for measure in graph.measures)
    yield from (f"check {check.left} {'==' if check.is_equality else '<='} {check.right}" for check in graph.checks)
    yield from (f"output {port.name} = {names[port.node]}" for port in graph.outputs)


def _settings(node: Node) -> str:
    """List the op's fields. Long ones, such as a scale for each channel, are cut short, but an expression is whole."""
    return ", ".join(
        f"{name}={value if isinstance(value, Expr) else str(value)[:_LONGEST_SETTING]}"
        for name, value in vars(node.op).items()
        if name != "bodies"
    )
