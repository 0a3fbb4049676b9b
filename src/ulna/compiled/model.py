"""All that is left of a model once it is compiled. It holds no graph, so it can be kept on disk."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ulna.importers.request import Shapes
from ulna.ir.graph import Guesses
from ulna.runtime.feeds import Inputs, Ports
from ulna.runtime.plan import Plan

if TYPE_CHECKING:
    from ulna.compiler.assignment import Assignment


class Variant(NamedTuple):
    """What one compilation of a model assumes, beyond what its file declares."""

    shapes: Shapes | None = None
    overridden: tuple[str, ...] = ()
    """The inputs with a default that runs feed."""
    guesses: Guesses = ()


class Compiled:
    def __init__(self, assignment: Assignment) -> None:
        from ulna.compiler.drawing import dot_of

        graph, states = assignment.graph, len(assignment.graph.initial_state)
        shown = len(graph.outputs) - graph.watched - states
        self.inputs = Inputs(graph.required_inputs, graph.optional)
        self.outputs = Ports("output", graph.outputs[:shown])
        self.defaults, self.initial_state = graph.defaults, graph.initial_state
        self.plan = Plan(assignment)
        self.placement, self.dot = assignment.placement(), dot_of(assignment)
        writers = {name: layer for layer in self.placement for name in layer.outputs}
        self.watched = [(writers[port.name], port.name) for port in graph.outputs[shown : shown + graph.watched]]
        """The layer and the name of each result that goes to the debug callback. They follow the outputs."""
        self.guesses = graph.guesses
        """Those that it was imported with. A run may find them wrong."""
