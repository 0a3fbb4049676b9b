"""Lowers the operators of a subgraph in the file's order, and those of the subgraphs that they call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.custom import CustomLowering, unknown_operator
from ulna.importers.tflite import custom, schema
from ulna.importers.tflite.lowerings import LOWERINGS
from ulna.importers.tflite.operation import Operation
from ulna.importers.tflite.subgraphs import Subgraphs
from ulna.importers.tflite.tensors import Tensors, Value
from ulna.importers.tflite.variables import Variables
from ulna.ir.graph import Node
from ulna.layers.builder import current_builder

_WITHOUT_OUTPUTS = frozenset(["ASSIGN_VARIABLE", "CALL_ONCE", "IF", "STABLEHLO_COMPOSITE", "WHILE"])
"""The operators that may be there only to change variables."""


class Walk:
    def __init__(self, subgraphs: Subgraphs, variables: Variables, supplied: Mapping[str, CustomLowering]) -> None:
        """Start a walk. `supplied` are the user's own operators, which come before Ulna's."""
        self.subgraphs, self.variables, self._supplied = subgraphs, variables, supplied

    def new_tensors(self, subgraph: int) -> Tensors:
        return Tensors(self.subgraphs, subgraph, self.variables)

    def call(self, subgraph: int, arguments: Sequence[Value]) -> list[Value]:
        tensors, parameters = self.new_tensors(subgraph), self.subgraphs[subgraph].inputs
        if len(arguments) != len(parameters):
            raise ModelError(f"subgraph {subgraph} takes {len(parameters)} inputs, but is given {len(arguments)}")
        for index, value in zip(parameters, arguments, strict=True):
            tensors.write(index, value)
        self.lower(subgraph, tensors, {})
        return [tensors.value(index) for index in self.subgraphs[subgraph].outputs]

    def lower(self, subgraph: int, tensors: Tensors, shown: Mapping[int, str]) -> None:
        """Lower each operator of a subgraph.

        The inputs must be in `tensors` already. An operator has no name, so it takes its first output's.

        `shown` names the tensors that a user may ask for.
        """
        for position, (op, operator) in enumerate(self.subgraphs.operators(subgraph)):
            name = tensors.name(operator.outputs[0]) if operator.outputs else f"operator{position}"
            outputs = (shown[index] for index in operator.outputs if index in shown)
            with current_builder().layer(name, op, (subgraph, position), outputs):
                self._lower_operator(op, operator, tensors)

    def _lower_operator(self, op: str, operator: schema.Operator, tensors: Tensors) -> None:
        # Before any input is read, so that an operator is named even if the one that feeds it was refused.
        if op not in LOWERINGS and op not in self._supplied:
            if op == custom.PREFIX + "edgetpu-custom-op":
                raise UnsupportedError(
                    "this is code for an Edge TPU, which only that chip runs; "
                    "give the model that it was compiled from, whose name usually lacks '_edgetpu'"
                )
            if op.startswith(custom.PREFIX):
                raise unknown_operator(op.removeprefix(custom.PREFIX))
            raise UnsupportedError("this operator is not supported")
        if not operator.outputs and op not in _WITHOUT_OUTPUTS:
            raise ModelError("the operator has no output")
        operation, supplied = Operation(operator, tensors, self), self._supplied.get(op)
        result = supplied(custom.custom_layer(operation, operator, tensors)) if supplied else LOWERINGS[op](operation)
        results = [result] if isinstance(result, Node) else result
        if len(results) != len(operator.outputs):
            raise ModelError(f"the operator gives {len(results)} results, but the file lists {len(operator.outputs)}")
        for index, value in zip(operator.outputs, results, strict=True):
            tensors.write(index, value)
