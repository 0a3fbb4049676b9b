"""Operators that combine the rows which have the same segment number."""

from __future__ import annotations

import numpy as np

from ulna.errors import UnsupportedError
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.ir import dims, ops, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.reference.sums import identity
from ulna.ir.scalar.dtypes import is_float, is_integer
from ulna.layers.builder import constant, require_at_most, sizes_in
from ulna.layers.tensor import elementwise, ordering
from ulna.layers.tensor.movement import broadcast_to, expand_dims, stack
from ulna.layers.tensor.reduction import reduce


def segment_sum(op: Operation) -> Node:
    """Sum the rows of each segment. The greatest number decides how many segments there are."""
    numbers = op.indices(1)
    extremes = [reduce(kind, numbers, range(numbers.rank), keep_axes=False) for kind in ("min", "max")]
    least, greatest = sizes_in(stack(extremes, 0))
    require_at_most(0, least, "a segment's number must be at least {}, not {}")
    return _combined("add", op.input(0), numbers, dims.maximum(greatest + 1, 0))


def unsorted_segments(kind: ops.Reduction) -> Lowering:
    return lambda op: _combined(kind, op.input(0), op.indices(1), *op.sizes(2, count=1))


def _combined(kind: ops.Reduction, x: Node, numbers: Node, count: Dim) -> Node:
    """Combine the rows of each segment.

    A row with a negative number is left out. The extreme of an empty segment is finite.
    """
    wide = elementwise.widened(x)
    if not (is_float(x.dtype) or is_integer(x.dtype)):
        raise UnsupportedError(f"segments of {x.dtype} are not supported")
    neutral = constant(identity(kind, wide.dtype), wide.dtype)
    start = constant(np.nan_to_num(identity(kind, x.dtype) * np.ones((), x.dtype)), wide.dtype)
    beside_rows = expand_dims(numbers, range(numbers.rank, x.rank))
    rows = elementwise.apply(
        lambda number, row, other: scalar.select(number < 0, other, row), beside_rows, wide, neutral
    )
    blank = broadcast_to(start, (count, *x.shape[numbers.rank :]))
    totals = ordering.scatter_nd(blank, expand_dims(elementwise.clamp(numbers, 0), [-1]), rows, kind)
    return elementwise.cast(totals, x.dtype)


LOWERINGS: dict[str, Lowering] = {
    "SEGMENT_SUM": segment_sum,
    "UNSORTED_SEGMENT_MAX": unsorted_segments("max"),
    "UNSORTED_SEGMENT_MIN": unsorted_segments("min"),
    "UNSORTED_SEGMENT_PROD": unsorted_segments("mul"),
    "UNSORTED_SEGMENT_SUM": unsorted_segments("add"),
}
