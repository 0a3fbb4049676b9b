"""Operators that rearrange, join and split tensors."""

from __future__ import annotations

from ulna.errors import ModelError
from ulna.importers.tflite.lowerings.activations import activated
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.options import (
    ConcatenationOptions,
    MirrorPadOptions,
    PackOptions,
    ReshapeOptions,
    SqueezeOptions,
    UnpackOptions,
)
from ulna.ir import dims
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import INT32, INT64, is_integer
from ulna.layers.builder import axis_of, require_at_most, size_tensor
from ulna.layers.tensor import movement
from ulna.layers.tensor.padding import pad_from_edges


def shape(op: Operation) -> Node:
    if op.output_dtype not in (INT32, INT64):
        raise ModelError(f"the result must be int32 or int64, not {op.output_dtype}")
    return size_tensor(op.stored(0).shape, op.output_dtype)


def reshape(op: Operation) -> Node:
    if op.has_input(1) and op.stored(1).rank == 1 and is_integer(op.stored(1).dtype):
        return movement.reshape(op.input(0), op.sizes(1))
    # Old files have the shape among the options, and write a scalar's as [0].
    new_shape = op.options(ReshapeOptions).new_shape
    return movement.reshape(op.input(0), () if new_shape == (0,) else new_shape)


def squeeze(op: Operation) -> Node:
    return movement.squeeze(op.input(0), op.options(SqueezeOptions).squeeze_dims or None)


def expand_dims(op: Operation) -> Node:
    return movement.expand_dims(op.input(0), [op.axis(1)])


def transpose(op: Operation) -> Node:
    return movement.transpose(op.input(0), op.axes(1))


def broadcast_to(op: Operation) -> Node:
    x, shape = op.input(0), op.sizes(1)
    movement.require_broadcasts_to(x, shape)
    return movement.broadcast_to(x, shape)


def pad(op: Operation) -> Node:
    x = op.input(0)
    amounts = op.sizes(1, count=2 * x.rank)
    for amount in amounts:
        require_at_most(0, amount, "padding must be at least {}, not {}")
    return movement.pad(x, amounts[0::2], amounts[1::2], op.input(2) if op.has_input(2) else None)


def mirror_pad(op: Operation) -> Node:
    """Pad by reflection. A mirror reaches across the tensor once at most."""
    x, repeats_edge = op.input(0), op.options(MirrorPadOptions).mode == "SYMMETRIC"
    amounts = op.sizes(1, count=2 * x.rank)
    for position, amount in enumerate(amounts):
        size = x.shape[position // 2]
        require_at_most(0, amount, "padding must be at least {}, not {}")
        require_at_most(amount, size if repeats_edge else dims.maximum(size - 1, 0), "cannot mirror {} elements of {}")
    return pad_from_edges(x, amounts[0::2], amounts[1::2], "symmetric" if repeats_edge else "reflect")


def concatenation(op: Operation) -> Node:
    options = op.options(ConcatenationOptions)
    return activated(movement.concat(op.inputs(), options.axis), options.fused_activation_function)


def pack(op: Operation) -> Node:
    return movement.stack(op.inputs(), op.options(PackOptions).axis)


def unpack(op: Operation) -> list[Node]:
    axis = op.options(UnpackOptions).axis
    return [movement.squeeze(part, [axis]) for part in movement.split(op.input(0), axis, [1] * op.output_count)]


def split(op: Operation) -> list[Node]:
    """Split into equal parts. The axis is the first input."""
    x = op.input(1)
    axis = axis_of(op.axis(0), x.rank)
    return movement.split(x, axis, [x.shape[axis] // op.output_count] * op.output_count)


def split_v(op: Operation) -> list[Node]:
    """Split into given lengths. One may be -1, for whatever is left."""
    x, lengths = op.input(0), op.sizes(1, count=op.output_count)
    axis = axis_of(op.axis(2), x.rank)
    marks = sum(dims.maximum(-length, 0) for length in lengths)
    require_at_most(marks, 1, "only one length may be negative, and it must be -1")
    rest = x.shape[axis] - sum(dims.maximum(length, 0) for length in lengths)
    return movement.split(x, axis, [dims.if_negative(length, rest, length) for length in lengths])


LOWERINGS: dict[str, Lowering] = {
    "BROADCAST_TO": broadcast_to,
    "CONCATENATION": concatenation,
    "EXPAND_DIMS": expand_dims,
    "MIRROR_PAD": mirror_pad,
    "PACK": pack,
    "PAD": pad,
    "PADV2": pad,
    "RESHAPE": reshape,
    "SHAPE": shape,
    "SPLIT": split,
    "SPLIT_V": split_v,
    "SQUEEZE": squeeze,
    "TRANSPOSE": transpose,
    "UNPACK": unpack,
}
