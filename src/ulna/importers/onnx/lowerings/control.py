"""Branches and loops."""

from __future__ import annotations

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.ir.graph import Node
from ulna.layers import control, recurrent
from ulna.layers.builder import constant, require_equal
from ulna.layers.indexing import Range, subscript
from ulna.layers.movement import move_axis, reshape


def if_(layer: Layer) -> list[Node]:
    return control.branch(layer.input(), layer.body("then_branch"), layer.body("else_branch"))


def loop(layer: Layer) -> list[Node]:
    body, condition = layer.body("body"), layer.optional(1)
    # A round runs only while the condition holds, so that is what the body sees.
    holds = constant(True) if condition is None else reshape(constant(True), [1] * condition.rank)
    initial = [layer.input(position) for position in range(2, layer.input_count)]
    return control.loop(layer.optional(0), condition, initial, lambda number, *carried: body(number, holds, *carried))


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
    results = recurrent.scan(lambda _, *tensors: body(*tensors), sequences, states)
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
