"""A model's variables while it is lowered, and the state that they leave for the next run.

A variable is simply the node that was last assigned to it. One that a run may change starts as a hidden input of the
graph, and its last node becomes a hidden output.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.tflite.subgraphs import Subgraphs, Variable
from ulna.importers.tflite.weights import zeros_for
from ulna.ir.graph import Node, Port
from ulna.ir.scalar.dtypes import Array
from ulna.layers import control
from ulna.layers.builder import MissingTensorError, constant, input_port, output_port

StateShape: TypeAlias = tuple[int | None, ...]


@dataclass(frozen=True)
class _State:
    variable: Variable | None
    """None for a flag that is false only in the first run."""
    port: Port
    initial: Array


class Variables:
    """The values that outlive a run.

    `shapes` has one for each state in turn. A state beyond its end has the shape of its initial value.
    """

    def __init__(self, subgraphs: Subgraphs, main: int, shapes: Sequence[StateShape]) -> None:
        self._subgraphs, self._main, self._shapes = subgraphs, main, shapes
        self._values: dict[Variable, Node] = {}
        self._states: list[_State] = []
        self._initializers: set[int] = set()
        self._is_in_body = False

    def read(self, variable: Variable) -> Node:
        if variable not in self._values:
            raise MissingTensorError(f"{variable} is read before it is sure to have a value")
        return self._values[variable]

    def assign(self, variable: Variable, node: Node) -> None:
        self._values[variable] = node

    def read_all(self, variables: Sequence[Variable]) -> list[Node]:
        return [self.read(variable) for variable in variables]

    def assign_all(self, variables: Sequence[Variable], nodes: Sequence[Node]) -> None:
        self._values.update(zip(variables, nodes, strict=True))

    # Initial values

    def initialize(self, variable: Variable, node: Node) -> None:
        """Give a variable its first value.

        A variable that no run changes stays what it is, so weights that are kept in one are still constants.
        """
        if not self._subgraphs.may_change(self._main, variable):
            self._values[variable] = node
        elif node.array is not None:
            self._values[variable] = self._new_state(variable, node.array)
        else:
            shape = [size for size in node.shape if isinstance(size, int)]
            if len(shape) < node.rank:
                raise UnsupportedError(f"the initial value of {variable} must have a constant shape")
            kept = self._new_state(variable, zeros_for(tuple(shape), node.dtype).reshape(shape))
            has_run = self._new_state(None, np.array(False))
            (self._values[variable],) = control.branch(has_run, lambda: [kept], lambda: [node])

    def initialize_by(self, subgraph: int, lower: Callable[[], object]) -> None:
        """Takes what a subgraph assigns as initial values, unless that has been done."""
        if subgraph in self._initializers:
            return
        if self._is_in_body:
            raise UnsupportedError("variables cannot be initialized in a branch or a loop")
        self._initializers.add(subgraph)
        earlier, self._values = self._values, {}
        try:
            lower()
        finally:
            assigned, self._values = self._values, earlier
        for variable, node in assigned.items():
            if variable in earlier:
                raise UnsupportedError(f"{variable} is initialized when it already has a value")
            self.initialize(variable, node)

    def _new_state(self, variable: Variable | None, initial: Array) -> Node:
        position = len(self._states)
        shape = self._shapes[position] if position < len(self._shapes) else initial.shape
        port = input_port(str(variable or "has run"), initial.dtype, shape)
        self._states.append(_State(variable, port, np.require(initial, requirements=["C", "A"])))
        return port.node

    # Branches and loops

    def changed_by(self, *subgraphs: int) -> list[Variable]:
        """Return the variables that a branch or a loop must carry. One that has no value yet is the body's own."""
        return [each for each in self._values if any(self._subgraphs.may_change(body, each) for body in subgraphs)]

    @contextlib.contextmanager
    def in_body(self) -> Iterator[None]:
        """Enter a branch or a loop.

        What is assigned inside is forgotten afterwards, since the nodes of a body cannot be used outside it.
        """
        outer = self._values, self._is_in_body
        self._values, self._is_in_body = dict(self._values), True
        try:
            yield
        finally:
            self._values, self._is_in_body = outer

    # The state, once the whole model is lowered

    def inputs(self) -> list[Port]:
        return [state.port for state in self._states]

    def outputs(self) -> list[Port]:
        return [output_port(state.port.name, self._last_value(state)) for state in self._states]

    def initial_state(self) -> list[Array]:
        return [state.initial for state in self._states]

    def shapes(self) -> list[StateShape]:
        """Return the states' shapes as the hidden inputs take them, with None for a dynamic size."""
        return [tuple(size if isinstance(size, int) else None for size in port.type.shape) for port in self.inputs()]

    def needed_shapes(self) -> list[StateShape]:
        """`shapes`, with None too for each size that a run changes, as when it appends to a cache."""
        return [
            tuple(size if size == last else None for size, last in zip(shape, port.type.shape, strict=True))
            for shape, port in zip(self.shapes(), self.outputs(), strict=True)
        ]

    def _last_value(self, state: _State) -> Node:
        if state.variable is None:
            return constant(True)
        first, last = state.port.node, self._values[state.variable]
        if last.dtype != first.dtype:
            raise ModelError(f"{state.variable} starts as {first.dtype}, but is assigned {last.dtype}")
        if last.rank != first.rank:
            raise UnsupportedError(f"{state.variable} changes its rank, which is not supported")
        return last
