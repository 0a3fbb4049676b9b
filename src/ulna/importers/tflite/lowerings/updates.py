"""Operators that put some elements into a larger tensor."""

from __future__ import annotations

import numpy as np

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.ir import dims, ops, scalar
from ulna.ir.graph import Node
from ulna.ir.scalar import functions
from ulna.ir.scalar.dtypes import INT64
from ulna.layers.builder import constant, emit, require_at_most, require_equal, size_scalar
from ulna.layers.tensor import indexing, ordering, padding
from ulna.layers.tensor.elementwise import apply, call, cast
from ulna.layers.tensor.movement import broadcast_to, expand_dims, pad, places, require_broadcasts_to, reshape


def dynamic_update_slice(op: Operation) -> Node:
    """Overwrite a box of a tensor.

    A start is moved until the update fits. Kernels read it, so that a cache's next position needs no new plan.
    """
    x, starts = op.input(0), cast(op.indices(2), INT64)
    update = op.input(1, rank=x.rank)
    require_equal(starts.size, x.rank, "{} starts do not suit a tensor of rank {}")
    for length, size in zip(update.shape, x.shape, strict=True):
        require_at_most(length, size, "an update of size {} does not fit an axis of size {}")
    if update.dtype != x.dtype:
        raise ModelError(f"a tensor of {x.dtype} cannot take an update of {update.dtype}")
    partial = [axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]]
    if update.size == 0 or not partial:
        return update if not partial else x
    axes = range(partial[0], partial[-1] + 1)

    def coordinates(axis: int) -> Node:
        start, room = (
            indexing.subscript(reshape(starts, [x.rank]), [axis]),
            size_scalar(x.shape[axis] - update.shape[axis]),
        )
        offsets = places(update.shape[axis], axis - axes.start, len(axes))
        moved = apply(lambda offset, first, most: offset + functions.clamp(first, 0, most), offsets, start, room)
        return broadcast_to(moved, update.shape[axes.start : axes.stop])

    return emit(ops.Scatter(None, axes.start, batch_rank=0, is_distinct=True), x, update, *map(coordinates, axes))


def matrix_diag(op: Operation) -> Node:
    diagonals, quantization = op.input(0), op.quantization(0)
    if quantization is not None and np.any(quantization.zero_point):
        # LiteRT fills the rest with a stored 0, which is then not what the converted model meant.
        raise UnsupportedError("a quantized diagonal must have a zero point of 0")
    if diagonals.rank == 0:
        raise ModelError("a diagonal must have rank 1 or more")
    zeros = broadcast_to(constant(0, diagonals.dtype), (*diagonals.shape, diagonals.shape[-1]))
    return _with_diagonals(zeros, diagonals)


def matrix_set_diag(op: Operation) -> Node:
    x = op.input(0)
    if x.rank < 2:
        raise ModelError(f"the input must have rank 2 or more, but has shape {list(x.shape)}")
    return _with_diagonals(x, op.input(1, rank=x.rank - 1))


def _with_diagonals(x: Node, diagonals: Node) -> Node:
    *batch, rows, columns = x.shape
    for found, wanted in zip(diagonals.shape, (*batch, dims.minimum(rows, columns)), strict=True):
        require_equal(found, wanted, "the diagonals have a size of {} where {} is needed")
    spare = [0] * len(batch)
    by_row = expand_dims(pad(diagonals, [*spare, 0], [*spare, rows - diagonals.shape[-1]]), [-1])
    return apply(scalar.select, call("eq", places(rows, 0, 2), places(columns, 1, 2)), by_row, x)


def sparse_to_dense(op: Operation) -> Node:
    """Lower SPARSE_TO_DENSE.

    The inputs are indices, the result's shape, the values or one for all, and a value for everywhere else.
    """
    indices, shape, values = op.indices(0), op.sizes(1), op.input(2)
    if indices.rank < 2:
        indices = reshape(indices, [indices.size, 1])
    require_equal(indices.shape[-1], len(shape), "indices with {} coordinates do not suit a result of rank {}")
    require_broadcasts_to(values, indices.shape[:1])
    return ordering.scatter_nd(broadcast_to(op.scalar(3), shape), indices, broadcast_to(values, indices.shape[:1]))


def dilate(op: Operation) -> Node:
    x = op.input(0)
    return padding.pad_between(x, [step - 1 for step in op.sizes(1, count=x.rank)], op.scalar(2))


LOWERINGS: dict[str, Lowering] = {
    "DILATE": dilate,
    "DYNAMIC_UPDATE_SLICE": dynamic_update_slice,
    "MATRIX_DIAG": matrix_diag,
    "MATRIX_SET_DIAG": matrix_set_diag,
    "SPARSE_TO_DENSE": sparse_to_dense,
}
