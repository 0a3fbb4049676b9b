"""Resource variables, which go by a name and keep their values from one run of a stream to the next."""

from __future__ import annotations

from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.subgraphs import CallOnceOptions, Resource, VarHandleOptions
from ulna.ir.graph import Node


def var_handle(op: Operation) -> list[Resource]:
    return [op.options(VarHandleOptions).resource]


def read_variable(op: Operation) -> Node:
    return op.context.variables.read(op.resource(0))


def assign_variable(op: Operation) -> list[Node]:
    """Assign a variable.

    As in LiteRT, a variable holds a quantized tensor's integers, and whoever reads it says what they stand for.
    """
    op.context.variables.assign(op.resource(0), op.stored(1))
    return []


def call_once(op: Operation) -> list[Node]:
    subgraph = op.options(CallOnceOptions).init_subgraph_index
    op.context.variables.initialize_by(subgraph, lambda: op.context.call(subgraph, []))
    return []


LOWERINGS: dict[str, Lowering] = {
    "ASSIGN_VARIABLE": assign_variable,
    "CALL_ONCE": call_once,
    "READ_VARIABLE": read_variable,
    "VAR_HANDLE": var_handle,
}
