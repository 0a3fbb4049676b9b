"""Lowers the operators of a subgraph, in the file's order."""

from __future__ import annotations

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.tflite import schema
from ulna.importers.tflite.flatbuffer import item
from ulna.importers.tflite.lowerings import LOWERINGS
from ulna.importers.tflite.operation import Operation
from ulna.importers.tflite.tensors import Tensors
from ulna.ir.graph import Node
from ulna.layers.builder import Builder


def lower_subgraph(builder: Builder, model: schema.Model, subgraph: schema.SubGraph, tensors: Tensors) -> None:
    """The subgraph's inputs must be in `tensors` already. An operator has no name, so it takes its first output's."""
    for position, operator in enumerate(subgraph.operators):
        op = item(model.operator_codes, operator.opcode_index, "operator code").name
        name = tensors.name(operator.outputs[0]) if operator.outputs else f"operator{position}"
        with builder.layer(name, op):
            _lower(op, operator, tensors)


def _lower(op: str, operator: schema.Operator, tensors: Tensors) -> None:
    # Before any input is read, so that an operator is named even if the one that feeds it was refused.
    if op not in LOWERINGS:
        raise UnsupportedError("this operator is not supported")
    if not operator.outputs:
        raise ModelError("the operator has no output")
    result = LOWERINGS[op](Operation(operator, tensors))
    results = [result] if isinstance(result, Node) else result
    if len(results) != len(operator.outputs):
        raise ModelError(f"the operator gives {len(results)} results, but the file lists {len(operator.outputs)}")
    for index, node in zip(operator.outputs, results, strict=True):
        tensors.write(index, node)
