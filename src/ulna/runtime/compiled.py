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
        graph = assignment.graph
        shown = slice(-len(graph.initial_state) or None)
        self.inputs, self.outputs = Inputs(graph.inputs[shown]), Ports("output", graph.outputs[shown])
        self.initial_state = graph.initial_state
        self.plan = Plan(assignment)
        self.placement = assignment.placement()
        self.may_replan = _may_replan(graph)
        """Whether some feeds may need a plan for their exact shapes."""


def _may_replan(graph: Graph) -> bool:
    bodies = (body for node in graph.nodes if isinstance(node.op, Control) for body in node.op.bodies)
    return any(check.is_broadcast for check in graph.checks) or any(map(_may_replan, bodies))
