"""Operators that run other subgraphs. A branch or a loop also carries the variables that its subgraphs may change."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.subgraphs import IfOptions, StableHLOCompositeOptions, WhileOptions
from ulna.importers.tflite.tensors import Value
from ulna.ir.graph import Node
from ulna.layers import control


def if_(op: Operation) -> list[Node]:
    options, variables = op.options(IfOptions), op.context.variables
    if_true, if_false = options.then_subgraph_index, options.else_subgraph_index
    arguments, changed = op.values()[1:], variables.changed_by(if_true, if_false)

    def arm(subgraph: int) -> list[Node]:
        with variables.in_body():
            results = _tensors(op.context.call(subgraph, arguments))
            return variables.read_all(changed) + results

    results = control.branch(op.stored(0), lambda: arm(if_true), lambda: arm(if_false))
    variables.assign_all(changed, results[: len(changed)])
    return results[len(changed) :]


def while_(op: Operation) -> list[Value]:
    """Lower WHILE. The condition is lowered twice: before the loop, and at the end of its body."""
    options, variables, initial = op.options(WhileOptions), op.context.variables, op.values()
    test, body = options.cond_subgraph_index, options.body_subgraph_index
    takes, gives = op.context.subgraphs[body].inputs, op.context.subgraphs[body].outputs
    if not len(initial) == len(takes) == len(gives):
        raise ModelError(f"a body that takes {len(takes)} tensors and gives {len(gives)} cannot carry {len(initial)}")
    # All that a body uses is passed to it. What it passes straight on is not carried, so weights stay constant.
    moving = [position for position in range(len(initial)) if takes[position] != gives[position]]

    def holds(values: Sequence[Value]) -> Node:
        results = _tensors(op.context.call(test, values))
        if len(results) != 1:
            raise ModelError(f"a loop's condition must give one result, not {len(results)}")
        return results[0]

    starts, changed = holds(initial), variables.changed_by(test, body)

    def pack(values: Sequence[Value]) -> list[Node]:
        return variables.read_all(changed) + _tensors([values[position] for position in moving])

    def unpack(carried: Sequence[Node]) -> list[Value]:
        variables.assign_all(changed, carried[: len(changed)])
        moved = dict(zip(moving, carried[len(changed) :], strict=True))
        return [moved.get(position, value) for position, value in enumerate(initial)]

    def round_(_: Node, *carried: Node) -> list[Node]:
        with variables.in_body():
            values = op.context.call(body, unpack(carried))
            return [holds(values), *pack(values)]

    return unpack(control.loop(None, starts, pack(initial), round_))


def composite(op: Operation) -> list[Value]:
    return op.context.call(op.options(StableHLOCompositeOptions).decomposition_subgraph_index, op.values())


def _tensors(values: Sequence[Value]) -> list[Node]:
    nodes = [value for value in values if isinstance(value, Node)]
    if len(nodes) < len(values):
        raise UnsupportedError("a branch or a loop cannot choose among the handles of variables")
    return nodes


LOWERINGS: dict[str, Lowering] = {"IF": if_, "STABLEHLO_COMPOSITE": composite, "WHILE": while_}
