"""Layers in which order matters: running totals, scatters, and the largest few."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.errors import ModelError, UnsupportedError
from ulna.ir import dims, ops
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.reference.sums import identity
from ulna.ir.scalar.dtypes import BOOL, INT64, is_arithmetic, is_integer
from ulna.ir.types import TensorType
from ulna.layers.builder import axis_of, constant, emit, require_at_most, require_equal, size_scalar
from ulna.layers.tensor.elementwise import cast, widened
from ulna.layers.tensor.indexing import Range, gather, slice_axes
from ulna.layers.tensor.movement import move_axis, narrow, pad, squeeze
from ulna.layers.tensor.reduction import arg_reduce

MOST_RANKED = 2**31 - 1
"""A kernel that sorts keeps positions in 32 bits."""


def cumulate(kind: ops.Reduction, x: Node, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Node:
    """Each element combined with those before it, or after it if `reverse`; and without itself if `exclusive`."""
    if not is_arithmetic(x.dtype) or x.dtype == BOOL:
        raise UnsupportedError(f"a running total of {x.dtype} is not supported")
    axis = axis_of(axis, x.rank)
    direction = [(axis, Range(step=-1 if reverse else 1))]
    terms = widened(slice_axes(x, direction))
    if exclusive:
        shift = [int(each == axis) for each in range(x.rank)]
        terms = pad(terms, shift, [-each for each in shift], constant(identity(kind, terms.dtype), terms.dtype))
    return cast(slice_axes(emit(ops.Cumulate(kind, axis), terms), direction), x.dtype)


def scatter_nd(data: Node, indices: Node, updates: Node, kind: ops.Reduction | None = None) -> Node:
    """`data` with `updates` at the places that `gather_nd` would read. With no `kind`, the last duplicate wins."""
    count = indices.shape[-1] if indices.rank else 0
    if not isinstance(count, int):
        raise UnsupportedError("the last axis of the indices must have a constant size")
    if not 0 < count <= data.rank:
        raise ModelError(f"indices {indices.type} do not suit data {data.type}")
    _require_shape(updates, indices.shape[:-1] + data.shape[count:])
    return _scatter(
        ops.Scatter(kind, 0, 0), data, updates, [squeeze(narrow(indices, -1, i, 1), [-1]) for i in range(count)]
    )


def scatter_elements(data: Node, indices: Node, updates: Node, axis: int, kind: ops.Reduction | None = None) -> Node:
    """Scatter single elements.

    Each update goes to its own place in `data`, except along `axis`, where `indices` has its position.
    """
    _require_shape(updates, indices.shape)
    if indices.rank != data.rank:
        raise ModelError(f"indices {indices.type} do not suit data {data.type}")
    data, indices, updates = (move_axis(each, axis, -1) for each in (data, indices, updates))
    for have, room in zip(indices.shape[:-1], data.shape, strict=False):
        require_at_most(have, room, "indices with an axis of {} do not fit data with one of {}")
    return move_axis(_scatter(ops.Scatter(kind, data.rank - 1, data.rank - 1), data, updates, [indices]), -1, axis)


def _require_shape(updates: Node, shape: dims.Shape) -> None:
    if updates.rank != len(shape):
        raise ModelError(f"the updates are {updates.type}, but the indices call for {list(shape)}")
    for found, wanted in zip(updates.shape, shape, strict=True):
        require_equal(found, wanted, "the updates have a size of {} where the indices call for {}")


def _scatter(op: ops.Scatter, data: Node, updates: Node, coordinates: Sequence[Node]) -> Node:
    if not is_integer(coordinates[0].dtype) or updates.dtype != data.dtype:
        raise ModelError(f"{updates.dtype} cannot be scattered into {data.dtype} at indices of {coordinates[0].dtype}")
    if op.kind is not None and (not is_arithmetic(data.dtype) or (data.dtype == BOOL and op.kind in ("add", "mul"))):
        raise UnsupportedError(f"a scatter that combines {data.dtype} by {op.kind} is not supported")
    require_at_most(dims.minimum(updates.size, 1), data.size, "every index is out of range for data with no elements")
    if op.kind == "add":
        return cast(emit(op, widened(data), widened(updates), *coordinates), data.dtype)
    return emit(op, data, updates, *coordinates)


def top_k(x: Node, count: Dim, axis: int = -1, *, largest: bool = True) -> tuple[Node, Node]:
    """The values in order, and their int64 positions. Of equal values the earlier comes first."""
    if not is_arithmetic(x.dtype):
        raise UnsupportedError(f"sorting {x.dtype} is not supported")
    x = move_axis(x, axis, -1)
    keys = x.inputs[0] if isinstance(x.op, ops.Dequantize) and x.op.quantization.axis is None else widened(x)
    require_at_most(x.shape[-1], MOST_RANKED, "a row of {} elements is too long to sort; the limit is {}")
    result = TensorType(INT64, narrow(x, -1, 0, count).shape)
    if largest and count == 1:
        positions = arg_reduce("max", keys, -1, INT64, keep_axis=True)
    else:
        order = ops.Host("descending_order" if largest else "ascending_order", result)
        positions = emit(order, keys, size_scalar(count))
    return move_axis(gather(x, positions, -1, x.rank - 1), -1, axis), move_axis(positions, -1, axis)
