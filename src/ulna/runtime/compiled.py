"""All that is left of a model once it is compiled. It holds no graph, so it can be kept on disk."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ulna.ir.control import Control
from ulna.ir.graph import Graph
from ulna.runtime.feeds import Inputs, Ports
from ulna.runtime.plan import Plan

if TYPE_CHECKING:
    from ulna.optimizer.assignment import Assignment


class Compiled:
    def __init__(self, assignment: Assignment) -> None:
        from ulna.optimizer.drawing import dot_of

        graph, states = assignment.graph, len(assignment.graph.initial_state)
        shown = len(graph.outputs) - graph.watched - states
        self.inputs = Inputs(graph.inputs[: len(graph.inputs) - states])
        self.outputs = Ports("output", graph.outputs[:shown])
        self.initial_state = graph.initial_state
        self.plan = Plan(assignment)
        self.placement, self.dot = assignment.placement(), dot_of(assignment)
        writers = {name: layer for layer in self.placement for name in layer.outputs}
        self.watched = [(writers[port.name], port.name) for port in graph.outputs[shown : shown + graph.watched]]
        """The layer and the name of each result that goes to the debug callback. They follow the outputs."""
        self.may_replan = _may_replan(graph)
        """Whether some feeds may need a plan for their exact shapes."""


def _may_replan(graph: Graph) -> bool:
    bodies = (body for node in graph.nodes if isinstance(node.op, Control) for body in node.op.bodies)
    return any(check.is_broadcast for check in graph.checks) or any(map(_may_replan, bodies))
