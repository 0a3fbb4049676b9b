"""Operators that rearrange a tensor."""

from __future__ import annotations

from collections.abc import Sequence

from ulna import dims
from ulna.dims import Dim
from ulna.errors import ModelError
from ulna.importers.onnx.layer import Layer
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.layers import elementwise, movement
from ulna.layers.builder import axis_of, constant, require_at_most, sizes_in


def identity(layer: Layer) -> Node:
    return layer.input()


def reshape(layer: Layer) -> Node:
    x, wanted = layer.inputs(2)
    shape = list(sizes_in(wanted))
    if layer.flag("allowzero"):
        return movement.reshape(x, shape)
    # A size of 0 means the input's size on the same axis.
    for axis, (new, old) in enumerate(zip(shape, x.shape, strict=False)):
        if not (isinstance(wanted.op, ops.DimValue) and isinstance(new, dims.Formula)):
            shape[axis] = dims.if_zero(new, old, new)
        elif new != old:
            # Following the rule for sizes computed from other sizes would tangle every later formula.
            require_at_most(dims.minimum(old, 1), new * new, f"the size computed for axis {axis} is 0")
    for new in shape[x.rank :]:
        require_at_most(1, new * new, f"a size of 0 has no axis to copy in a tensor of rank {x.rank}")
    return movement.reshape(x, shape)


def flatten(layer: Layer) -> Node:
    x, axis = layer.input(), layer.integer("axis", 1)
    return as_matrix(x, axis if axis == x.rank else axis_of(axis, x.rank))


def as_matrix(x: Node, axis: int) -> Node:
    """The axes before `axis` become the rows."""
    return movement.reshape(x, [dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


def squeeze(layer: Layer) -> Node:
    return movement.squeeze(layer.input(), layer.axes(1, since=13) or None)


def unsqueeze(layer: Layer) -> Node:
    if not (layer.has("axes") or layer.optional(1)):
        raise ModelError("the axes are missing")
    return movement.expand_dims(layer.input(), layer.axes(1, since=13))


def transpose(layer: Layer) -> Node:
    x = layer.input()
    return movement.transpose(x, layer.integers("perm", range(x.rank)[::-1]))


def expand(layer: Layer) -> Node:
    x, wanted = layer.inputs(2)
    shape = list(sizes_in(wanted))
    if not isinstance(wanted.op, ops.DimValue):
        # A 1 keeps the input's size. No plan for exact shapes can foresee a 1 that comes from data, so formulas must.
        for axis in range(-min(x.rank, len(shape)), 0):
            if x.shape[axis] != 1:
                shape[axis] = dims.if_zero(shape[axis] - 1, x.shape[axis], shape[axis])
    return movement.broadcast_to(x, shape)


def concat(layer: Layer) -> Node:
    return movement.concat(layer.inputs(), layer.integer("axis"))


def split(layer: Layer) -> list[Node]:
    x, parts = layer.input(), layer.output_count
    axis = axis_of(layer.integer("axis", 0), x.rank)
    given = layer.optional(1)
    counts: Sequence[Dim] = layer.integers("split", ()) if given is None else sizes_in(given)
    if parts == 0 or len(counts) not in (0, parts) or layer.integer("num_outputs", parts) != parts:
        raise ModelError(f"the number of parts is not that of the outputs, {parts}")
    if not counts and layer.has("num_outputs"):
        each = dims.ceil_div(x.shape[axis], parts)
        counts = [each] * (parts - 1) + [x.shape[axis] - each * (parts - 1)]
    return movement.split(x, axis, counts or [x.shape[axis] // parts] * parts)


def pad(layer: Layer) -> Node:
    layer.choice("mode", "constant")
    x = layer.input()
    amounts: Sequence[Dim]
    fill: Node | None
    if layer.opset < 11:
        amounts, fill = layer.integers("pads"), elementwise.cast(constant(layer.real("value", 0.0)), x.dtype)
    else:
        amounts, fill = sizes_in(layer.input(1)), layer.optional(2)
    axes = [axis_of(axis, x.rank) for axis in layer.axes(3, since=18) or range(x.rank)]
    if len(amounts) != 2 * len(axes) or len(set(axes)) < len(axes):
        raise ModelError(f"{len(amounts)} amounts of padding do not suit axes {axes}")
    sides = (dict(zip(axes, side, strict=True)) for side in (amounts[: len(axes)], amounts[len(axes) :]))
    before, after = ([side.get(axis, 0) for axis in range(x.rank)] for side in sides)
    return movement.pad(x, before, after, fill)
