"""Sequences of tensors. Each is a list of nodes while the model is imported, so its length must be known by then."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.importers.onnx.values import TensorList
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import FLOAT32, INT64, DType
from ulna.layers.builder import axis_of, constant, integers_in, sizes_in
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import concat_filled, reshape, split, squeeze, stack

_MOST_PARTS = 4096
"""Each part is a node, so a damaged size must not ask for billions."""


def empty(layer: Layer) -> TensorList:
    return TensorList(layer.dtype("dtype", FLOAT32))


def construct(layer: Layer) -> TensorList:
    return _sequence(layer.input().dtype, layer.inputs())


def length(layer: Layer) -> Node:
    return constant(len(layer.sequence().tensors), INT64)


def at(layer: Layer) -> Node:
    tensors, position = layer.sequence().tensors, reshape(layer.input(1), ())
    if position.array is not None:
        return tensors[_position(position, len(tensors), len(tensors) - 1)]
    if len({each.shape for each in tensors}) != 1:
        raise UnsupportedError("the position must be constant, unless the sequence's tensors have one shape")
    return gather(stack(tensors, 0), position)


def insert(layer: Layer) -> TensorList:
    old, given = layer.sequence(), layer.optional(2)
    count = len(old.tensors)
    position = count if given is None else _position(given, count, count)
    return _sequence(old.dtype, [*old.tensors[:position], layer.input(1), *old.tensors[position:]])


def erase(layer: Layer) -> TensorList:
    old = layer.sequence()
    position = _position(layer.optional(1) or constant(-1), len(old.tensors), len(old.tensors) - 1)
    return TensorList(old.dtype, old.tensors[:position] + old.tensors[position + 1 :])


def split_to_sequence(layer: Layer) -> TensorList:
    x, given, keeps_axis = layer.input(), layer.optional(1), layer.flag("keepdims", True)
    axis = axis_of(layer.integer("axis", 0), x.rank)
    if given is not None and given.rank > 0:
        counts: Sequence[Dim] = sizes_in(given)
    else:
        counts = _chunks(x.shape[axis], 1 if given is None else sizes_in(given)[0])
    parts = split(x, axis, counts)
    return _sequence(x.dtype, parts if keeps_axis or given is not None else [squeeze(each, [axis]) for each in parts])


def concat_from_sequence(layer: Layer) -> Node:
    tensors = layer.sequence().tensors
    if not tensors:
        raise ModelError("an empty sequence cannot be joined")
    return (stack if layer.flag("new_axis") else concat_filled)(tensors, layer.integer("axis"))


def _sequence(dtype: DType, tensors: Sequence[Node]) -> TensorList:
    for each in tensors:
        if each.dtype != dtype:
            raise ModelError(f"a sequence of {dtype} cannot hold a tensor of {each.dtype}")
    return TensorList(dtype, tuple(tensors))


def _position(given: Node, count: int, last: int) -> int:
    """Return a position in a sequence, counted from the front."""
    (position,) = integers_in(reshape(given, ()), "the position")
    if not -count <= position <= last:
        raise ModelError(f"position {position} is out of range for a sequence of {count} tensors")
    return position + count if position < 0 else position


def _chunks(total: Dim, size: Dim) -> list[Dim]:
    """Cut `total` into lengths of `size`, of which the last may be short."""
    if isinstance(size, int) and size < 1:
        raise ModelError(f"a tensor cannot be split into parts of size {size}")
    count = dims.ceil_div(total, size)
    if not isinstance(count, int) or count > _MOST_PARTS:
        raise UnsupportedError(f"the number of parts must be constant, and at most {_MOST_PARTS}")
    return [dims.minimum(size, total - part * size) for part in range(count)]


LOWERINGS: dict[str, Lowering] = {
    "ConcatFromSequence": concat_from_sequence,
    "SequenceAt": at,
    "SequenceConstruct": construct,
    "SequenceEmpty": empty,
    "SequenceErase": erase,
    "SequenceInsert": insert,
    "SequenceLength": length,
    "SplitToSequence": split_to_sequence,
}
