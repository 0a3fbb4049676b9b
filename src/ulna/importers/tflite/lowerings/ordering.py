"""Running totals, scatters, and searches."""

from __future__ import annotations

import numpy as np

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.options import BucketizeOptions, CumsumOptions
from ulna.ir import dims
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import BOOL, FLOAT32, FLOAT64, INT16, INT32, INT64
from ulna.layers.builder import constant, require_at_most
from ulna.layers.tensor import elementwise, ordering, selection
from ulna.layers.tensor.movement import broadcast_to, expand_dims
from ulna.layers.tensor.reduction import reduce


def cumsum(op: Operation) -> Node:
    options = op.options(CumsumOptions)
    return ordering.cumulate("add", op.input(0), op.axis(1), exclusive=options.exclusive, reverse=options.reverse)


def topk_v2(op: Operation) -> tuple[Node, Node]:
    x, (count,), dtype = op.input(0), op.sizes(1, count=1), op.dtype_of_output(1)
    if dtype not in (INT16, INT32):
        raise ModelError(f"the indices must be int16 or int32, not {dtype}")
    require_at_most(0, count, "k must be at least {}, not {}")
    values, positions = ordering.top_k(x, dims.maximum(count, 0))
    if dtype == INT16:
        require_at_most(x.shape[-1], 2**15, "an axis of {} is too long for int16 indices, which cover {}")
    return values, elementwise.cast(positions, dtype)


def scatter_nd(op: Operation) -> Node:
    """Adds the updates to zeros."""
    updates, quantization = op.input(1), op.quantization(1)
    if quantization is not None and np.any(quantization.zero_point):
        # LiteRT adds up the stored numbers from a stored 0, which is then not what the converted model meant.
        raise UnsupportedError("quantized updates must have a zero point of 0")
    zeros = broadcast_to(constant(0, updates.dtype), op.sizes(2))
    return ordering.scatter_nd(zeros, op.indices(0), updates, "max" if updates.dtype == BOOL else "add")


def where(op: Operation) -> Node:
    return selection.nonzero(op.input(0))


def unique(op: Operation) -> tuple[Node, Node]:
    dtype = op.dtype_of_output(1)
    if dtype not in (INT32, INT64):
        raise ModelError(f"the indices must be int32 or int64, not {dtype}")
    values, positions = selection.unique(op.input(0, rank=1))
    return values, elementwise.cast(positions, dtype)


def bucketize(op: Operation) -> Node:
    """How many boundaries each element has reached."""
    x, boundaries = op.input(0), op.options(BucketizeOptions).boundaries
    if np.any(boundaries[1:] < boundaries[:-1]):
        raise ModelError("the boundaries must be in ascending order")
    dtype = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    is_below = elementwise.call("lt", expand_dims(elementwise.cast(x, dtype), [-1]), constant(boundaries, dtype))
    return reduce("add", elementwise.cast(elementwise.call("not", is_below), INT32), [-1], keep_axes=False)


LOWERINGS: dict[str, Lowering] = {
    "BUCKETIZE": bucketize,
    "CUMSUM": cumsum,
    "SCATTER_ND": scatter_nd,
    "TOPK_V2": topk_v2,
    "UNIQUE": unique,
    "WHERE": where,
}
