"""A graph as text, for people."""

from __future__ import annotations

from ulna.ir.graph import Graph
from ulna.ir.ops import Const, Input


def format_graph(graph: Graph) -> str:
    names = {port.node: f"%{port.name}" for port in graph.inputs}
    lines = [f"input {names[port.node]}: {port.node.type}" for port in graph.inputs]
    for node in graph.nodes:
        if isinstance(node.op, Const):
            names[node] = f"const {node.type}"
        elif not isinstance(node.op, Input):
            names[node] = f"%{len(lines)}"
            settings = ", ".join(f"{name}={str(value)[:120]}" for name, value in vars(node.op).items())
            operands = ", ".join(names[each] for each in node.inputs)
            lines.append(f"{names[node]}: {node.type} = {type(node.op).__name__}({operands}) {settings}")
    lines += [f"measure {list(measure.symbols)} = {names[measure.node]}" for measure in graph.measures]
    lines += [f"check {check.left} {'==' if check.is_equality else '<='} {check.right}" for check in graph.checks]
    lines += [f"output {port.name} = {names[port.node]}" for port in graph.outputs]
    return "\n".join(lines)
