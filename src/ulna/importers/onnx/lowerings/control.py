"""Branches and loops."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.importers.onnx.values import TensorList, Value, as_tensor
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import BOOL, INT64
from ulna.layers import control
from ulna.layers.builder import constant, current_builder, require_equal
from ulna.layers.recurrent import scanning
from ulna.layers.tensor.indexing import Range, subscript
from ulna.layers.tensor.movement import move_axis, reshape, stack

_MOST_UNROLLED_ROUNDS = 1024
"""Each round adds its layers to the graph, and so to the time that the model takes to load."""


def if_(layer: Layer) -> Sequence[Value]:
    condition, names = layer.input(), ("then_branch", "else_branch")
    if (truth := _known_truth(condition)) is None:
        return control.branch(condition, *map(layer.body, names))
    if_true, if_false = map(layer.inline_body, names)
    return if_true() if truth else if_false()


def _known_truth(condition: Node) -> bool | None:
    is_known = condition.array is not None and condition.dtype == BOOL and condition.size == 1
    return bool(condition.array) if is_known else None


def loop(layer: Layer) -> Sequence[Value]:
    count, condition = layer.optional(0), layer.optional(1)
    # A round runs only while the condition holds, so that is what the body sees.
    holds = constant(True) if condition is None else reshape(constant(True), [1] * condition.rank)
    initial = [layer.value(position) for position in range(2, layer.input_count)]
    if any(isinstance(each, TensorList) for each in initial):
        return _unrolled(layer, holds, initial)
    body, tensors = layer.body("body"), [as_tensor(each) for each in initial]
    return control.loop(count, condition, tensors, lambda number, *carried: body(number, holds, *carried))


def _unrolled(layer: Layer, holds: Node, carried: list[Value]) -> list[Value]:
    """Unroll a loop. A sequence exists only on import, so a loop that carries one has to go through its rounds now."""
    body, count, condition = layer.inline_body("body"), layer.optional(0), layer.optional(1)
    outputs: list[list[Node]] = []
    budget, size = current_builder().budget, layer.graph("body").ByteSize()
    while _goes_on(len(outputs), count, condition):
        budget.count_node()
        budget.count_reading(body, size, size)
        results = body(constant(len(outputs), INT64), holds, *carried)
        if len(results) <= len(carried):
            raise ModelError("a loop's body must give back a condition, and all that it carries")
        condition, carried = condition and as_tensor(results[0]), results[1 : 1 + len(carried)]
        outputs.append([as_tensor(each) for each in results[1 + len(carried) :]])
    return [*carried, *(stack(each, 0) for each in zip(*outputs, strict=True))]


def _goes_on(rounds: int, count: Node | None, condition: Node | None) -> bool:
    most = None if count is None else reshape(count, ()).array
    truth = True if condition is None else _known_truth(condition)
    if truth is False or (most is not None and rounds >= most):
        return False
    if truth is None or (count is not None and most is None) or rounds == _MOST_UNROLLED_ROUNDS:
        raise UnsupportedError(
            f"a loop that carries a sequence must have a constant number of rounds, at most {_MOST_UNROLLED_ROUNDS}"
        )
    return True


def scan(layer: Layer) -> list[Node]:
    if layer.opset < 9:
        raise UnsupportedError("the batched Scan of opset 8 is not supported")
    inputs, count, body = layer.inputs(), layer.integer("num_scan_inputs"), layer.body("body")
    if not 0 < count <= len(inputs):
        raise ModelError(f"{count} of {len(inputs)} inputs cannot be scanned")
    states, scanned = inputs[:-count], inputs[-count:]
    sequences = [_directed(move_axis(x, axis, 0), back) for x, axis, back in _with_settings(layer, "input", scanned)]
    for each in sequences:
        require_equal(each.shape[0], sequences[0].shape[0], "sequences of {} and {} steps cannot be scanned together")
    results = scanning.scan(lambda _, *tensors: body(*tensors), sequences, states)
    stacks = _with_settings(layer, "output", results[len(states) :])
    return results[: len(states)] + [move_axis(_directed(x, back), 0, axis) for x, axis, back in stacks]


def _with_settings(layer: Layer, side: str, tensors: list[Node]) -> list[tuple[Node, int, int]]:
    axes, directions = (layer.integers(f"scan_{side}_{name}", [0] * len(tensors)) for name in ("axes", "directions"))
    if not len(axes) == len(directions) == len(tensors):
        raise ModelError(f"there must be an axis and a direction for each scanned {side}")
    return list(zip(tensors, axes, directions, strict=True))


def _directed(x: Node, is_backwards: int) -> Node:
    return subscript(x, [Range(step=-1)]) if is_backwards else x


LOWERINGS: dict[str, Lowering] = {"If": if_, "Loop": loop, "Scan": scan}
