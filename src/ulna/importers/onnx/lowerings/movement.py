"""Operators that rearrange a tensor."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.errors import ModelError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.importers.onnx.values import Value
from ulna.ir import dims, ops
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.layers.builder import axis_of, constant, require_at_most, require_equal, sizes_in
from ulna.layers.tensor import elementwise, movement, padding

_EDGE_MODES: dict[str, padding.EdgeMode] = {"reflect": "reflect", "edge": "edge", "wrap": "wrap"}


def axis_marks(axes: Sequence[Dim], rank: int) -> list[list[Dim]]:
    """Mark each axis of a tensor with 1 under the entry of `axes` that names it, and 0 under the others.

    Axes may be given at run time, so whatever belongs to one has to be picked by arithmetic.
    """
    for axis in axes:
        require_at_most(axis, rank - 1, "axis {} is out of range: the last is {}")
        require_at_most(-rank, axis, "axis {1} is out of range: the first is {0}")
    axes = [dims.if_negative(axis, axis + rank, axis) for axis in axes]
    marks = [[dims.if_zero(each - axis, 1, 0) for each in axes] for axis in range(rank)]
    for axis, row in enumerate(marks):
        require_at_most(sum(row), 1, f"axis {axis} is named {{}} times")
    return marks


def marked(marks: Sequence[Dim], values: Sequence[Dim], default: Dim) -> Dim:
    """The value under the 1 in a row of `axis_marks`, if it has one."""
    return default + sum(mark * (value - default) for mark, value in zip(marks, values, strict=True))


def _run_time_axes(layer: Layer) -> Sequence[Dim]:
    """Return the axes of a Squeeze or Unsqueeze that only a run gives, or none if they are known now."""
    axes = layer.optional(1) if layer.opset >= 13 else None
    return () if axes is None or axes.array is not None or axes.size == 0 else sizes_in(axes)


def _unnamed_places(axes: Sequence[Dim], rank: int) -> list[list[Dim]]:
    """Number the remaining axes.

    Entry `[i][j]` is 1 if axis `i` is number `j` of those that `axes` does not name, and otherwise 0.
    """
    named = [dims.clamp(sum(row), 0, 1) for row in axis_marks(axes, rank)]
    return [
        [dims.if_zero(axis - sum(named[:axis]) - place, 1 - named[axis], 0) for place in range(rank - len(axes))]
        for axis in range(rank)
    ]


def identity(layer: Layer) -> Value:
    return layer.value()


def reshape(layer: Layer) -> Node:
    x, wanted = layer.inputs(2)
    shape = list(sizes_in(wanted))
    if layer.flag("allowzero"):
        return movement.reshape(x, shape)
    # A size of 0 means the input's size on the same axis.
    for axis, (new, old) in enumerate(zip(shape, x.shape, strict=False)):
        if isinstance(new, int):
            shape[axis] = new or old
        elif not isinstance(wanted.op, ops.DimValue):
            require_at_most(-1, new, "only one size may be negative, and it must be -1")
            # A maximum is opaque, which keeps the product of these sizes short.
            shape[axis] = dims.maximum(dims.if_zero(new, old, new), -1)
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
    """Flatten to a matrix, whose rows are the axes before `axis`."""
    return movement.reshape(x, [dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


def squeeze(layer: Layer) -> Node:
    x = layer.input()
    if not (axes := _run_time_axes(layer)):
        return movement.squeeze(x, layer.axes(1, since=13) or None)
    require_at_most(len(axes), x.rank, "{} axes cannot be squeezed from a tensor of rank {}")
    table = _unnamed_places(axes, x.rank)
    for row, dim in zip(table, x.shape, strict=True):
        require_equal(dims.if_zero(sum(row), dim, 1), 1, "an axis of size {} cannot be squeezed")
    return movement.reshape(x, [dims.maximum(marked(column, x.shape, 1), 0) for column in zip(*table, strict=True)])


def unsqueeze(layer: Layer) -> Node:
    if not (layer.has("axes") or layer.optional(1)):
        raise ModelError("the axes are missing")
    x = layer.input()
    if not (axes := _run_time_axes(layer)):
        return movement.expand_dims(x, layer.axes(1, since=13))
    table = _unnamed_places(axes, x.rank + len(axes))
    return movement.reshape(x, [dims.maximum(marked(row, x.shape, 1), 0) for row in table])


def transpose(layer: Layer) -> Node:
    x = layer.input()
    return movement.transpose(x, layer.integers("perm", range(x.rank)[::-1]))


def expand(layer: Layer) -> Node:
    x, wanted = layer.inputs(2)
    return movement.broadcast_to(x, sizes_in(wanted))


def concat(layer: Layer) -> Node:
    return movement.concat_filled(layer.inputs(), layer.integer("axis"))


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
    x, mode = layer.input(), layer.choice("mode", "constant", *_EDGE_MODES)
    amounts: Sequence[Dim]
    fill: Node | None
    if layer.opset < 11:
        amounts, fill = layer.integers("pads"), elementwise.cast(constant(layer.real("value", 0.0)), x.dtype)
    else:
        amounts, fill = sizes_in(layer.input(1)), layer.optional(2)
    given = layer.optional(3) if layer.opset >= 18 else None
    axes = range(x.rank) if given is None or given.size == 0 else sizes_in(given)
    if len(amounts) != 2 * len(axes):
        raise ModelError(f"{len(amounts)} amounts of padding do not suit axes {list(axes)}")
    marks = axis_marks(axes, x.rank)
    before, after = ([marked(row, side, 0) for row in marks] for side in (amounts[: len(axes)], amounts[len(axes) :]))
    if mode == "constant":
        return movement.pad(x, before, after, fill)
    return padding.pad_from_edges(x, before, after, _EDGE_MODES[mode])


def center_crop_pad(layer: Layer) -> Node:
    x, sizes = layer.input(), sizes_in(layer.input(1))
    axes = layer.integers("axes", range(x.rank))
    if len(sizes) != len(axes):
        raise ModelError(f"{len(sizes)} sizes do not suit axes {list(axes)}")
    growth = [marked(row, sizes, old) - old for row, old in zip(axis_marks(axes, x.rank), x.shape, strict=True)]
    # The odd element is added at the end, or cropped from it.
    before = [dims.maximum(amount, 0) // 2 - dims.maximum(-amount, 0) // 2 for amount in growth]
    return movement.pad(x, before, [amount - front for amount, front in zip(growth, before, strict=True)])


def tile(layer: Layer) -> Node:
    return movement.repeat_whole(layer.input(), sizes_in(layer.input(1)))


LOWERINGS: dict[str, Lowering] = {
    "CenterCropPad": center_crop_pad,
    "Concat": concat,
    "Expand": expand,
    "Flatten": flatten,
    "Identity": identity,
    "Pad": pad,
    "Reshape": reshape,
    "Split": split,
    "Squeeze": squeeze,
    "Tile": tile,
    "Transpose": transpose,
    "Unsqueeze": unsqueeze,
}
