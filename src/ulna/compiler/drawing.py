"""An assigned graph in Graphviz's language."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ulna.compiler.assignment import Assignment
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.tables import escaped

_COLOURS = {"GpuAcc": "#a6dba0", "CpuAcc": "#9ecae1", "CpuRef": "#fdd49e"}
_PLUG_IN, _RUNTIME = "#d4b9da", "#eeeeee"
_MOST_LAYERS = 4
"""Named in one node."""

_MOST_CHARACTERS = 120


def dot_of(assignment: Assignment) -> str:
    lines = ["digraph Optimized {", 'node [shape=box, style=filled, fontname="sans-serif"];']
    return "\n".join([*lines, *_statements(assignment, itertools.count()), "}\n"])


def _statements(assignment: Assignment, numbers: Iterator[int]) -> Iterator[str]:
    """Constants are left out. The body of a branch or a loop is a cluster."""
    graph, names = assignment.graph, dict[Node, str]()

    def edge(node: Node, target: str) -> str:
        shape = ", ".join(str(dim) if isinstance(dim, int) else "?" for dim in node.shape)
        return f"{names[node]} -> {target} [label={_label(f'{node.dtype}[{shape}]')}];"

    for port in graph.inputs:
        names[port.node] = f"n{next(numbers)}"
        yield f'{names[port.node]} [label={_label(port.name)}, shape=ellipse, fillcolor="{_RUNTIME}"];'
    for node in graph.nodes:
        if isinstance(node.op, ops.Const | ops.Input):
            continue
        names[node] = f"n{next(numbers)}"
        backend = assignment.backend_of(node).name if node in assignment.refusals else None
        layers = [f"{source.op} {source.name}" for source in sorted(node.sources)]
        layers[_MOST_LAYERS:] = [f"and {len(layers) - _MOST_LAYERS} more"] * (len(layers) > _MOST_LAYERS)
        label = _label(f"{type(node.op).__name__} on {backend or 'the runtime'}", *layers)
        yield f'{names[node]} [label={label}, fillcolor="{_COLOURS.get(backend, _PLUG_IN) if backend else _RUNTIME}"];'
        yield from (edge(each, names[node]) for each in dict.fromkeys(node.inputs) if each in names)
        for position, body in enumerate(assignment.bodies.get(node, ())):
            yield f"subgraph cluster{next(numbers)} {{ label={_label(f'body {position} of', *layers)};"
            yield from _statements(body, numbers)
            yield "}"
    for port in graph.outputs:
        name = f"n{next(numbers)}"
        yield f'{name} [label={_label(port.name)}, shape=ellipse, fillcolor="{_RUNTIME}"];'
        if port.node in names:
            yield edge(port.node, name)


def _label(*lines: str) -> str:
    """Names come from the model's file, and stay text whatever they hold."""
    shown = (escaped(line[:_MOST_CHARACTERS]) for line in lines)
    quoted = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in shown)
    return '"' + "\\n".join(quoted) + '"'
