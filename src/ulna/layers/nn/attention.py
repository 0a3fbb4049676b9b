"""Attention over a range of keys, and the cache that holds them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ulna.ir import dims, ops, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import FLOAT32, INT64
from ulna.layers.builder import constant, emit, require_equal, size_scalar
from ulna.layers.nn import linear
from ulna.layers.tensor import reduction
from ulna.layers.tensor.elementwise import add, apply
from ulna.layers.tensor.movement import (
    as_broadcast_operand,
    broadcast_to,
    concat,
    expand_dims,
    move_axis,
    narrow,
    places,
    require_broadcasts_to,
    reshape,
)

LARGEST_HEAD = 256
"""Each band of queries reads all the keys and values, which with more would cost more than storing the scores."""


def attend(
    queries: Node,
    keys: Node,
    values: Node,
    score: Callable[..., Expr],
    operands: Sequence[Node] = (),
    *,
    first: Node | None = None,
    stop: Node | None = None,
    sinks: Node | None = None,
    drops_nan: bool = False,
) -> Node:
    """Apply `ops.Attention`, whose inputs these are. `score` takes a dot product, and an element of each operand."""
    (batch, heads, steps, depth), count = queries.shape, keys.shape[2]
    require_equal(depth, keys.shape[3], "queries of {} features do not suit keys of {}")
    for axis in range(3):
        require_equal(
            keys.shape[axis], values.shape[axis], f"the keys and values have sizes {{}} and {{}} on axis {axis}"
        )
    require_equal(batch, keys.shape[0], "the queries have a batch of {}, but the keys have one of {}")

    def fitted(x: Node, last: Dim) -> Node:
        require_broadcasts_to(x, (batch, heads, steps, last))
        return as_broadcast_operand(x, (batch, heads, steps, last))

    rows = first or constant(0, INT64), stop or size_scalar(count), sinks or constant(-math.inf, queries.dtype)
    elements = (scalar.operand(i, each.dtype) for i, each in enumerate([queries, *operands]))
    op = ops.Attention(score(*elements), drops_nan)
    inputs = queries, keys, values, *(fitted(each, 1) for each in rows), *(fitted(each, count) for each in operands)
    return emit(op, *inputs) if has_kernel(queries, keys, values) else spelled_out(op, *inputs)


def has_kernel(queries: Node, keys: Node, values: Node) -> bool:
    sizes = queries.shape[3], keys.shape[3], values.shape[3]
    is_narrow = all(isinstance(size, int) and 0 < size <= LARGEST_HEAD for size in sizes)
    group = dims.exact_quotient(queries.shape[1], keys.shape[1])
    return is_narrow and queries.dtype == FLOAT32 and isinstance(group, int) and group > 0


def spelled_out(op: ops.Attention, *inputs: Node) -> Node:
    """Write attention as two products and a softmax."""
    queries, keys, values, first, stop, sinks, *operands = inputs
    dots = _grouped_product(queries, move_axis(keys, -1, -2))

    def score(key: Expr, first: Expr, stop: Expr, *elements: Expr) -> Expr:
        return scalar.select((first <= key) & (key < stop), scalar.substitute(op.score, elements), -math.inf)

    count = keys.shape[2]
    scores = apply(score, places(count), first, stop, dots, *operands)
    if sinks.array is not None and (sinks.array == -math.inf).all():
        weights = reduction.softmax(scores, -1)
    else:
        extended = concat([scores, broadcast_to(sinks, (*scores.shape[:-1], 1))], -1)
        weights = narrow(reduction.softmax(extended, -1), -1, 0, count)
    if op.drops_nan:
        weights = apply(lambda weight: scalar.select(functions.is_nan(weight), 0, weight), weights)

    def result(mixed: Expr, first: Expr, stop: Expr, count: Expr) -> Expr:
        return scalar.select(functions.maximum(first, 0) < functions.minimum(stop, count), mixed, 0)

    return move_axis(apply(result, _grouped_product(weights, values), first, stop, size_scalar(count)), 1, 2)


def _grouped_product(x: Node, shared: Node) -> Node:
    """Multiply each head by its group's matrix.

    The heads that share a matrix become further rows, so that it need not be repeated.
    """
    (batch, heads, steps, depth), groups = x.shape, shared.shape[1]
    product = linear.matmul(reshape(x, (batch, groups, heads // groups * steps, depth)), shared)
    return reshape(product, (batch, heads, steps, shared.shape[-1]))


# The cache


def with_new_rows(cache: Node, new: Node, starts: Node, axis: int) -> Node:
    """Overwrite rows along an axis, from a start for each of the batch. One beyond the end is an `InputError`."""
    positions = add(starts, places(new.shape[axis], 1, 2))
    rows = broadcast_to(positions, (new.shape[0], new.shape[axis]))
    return emit(ops.Scatter(None, axis, batch_rank=1, is_distinct=True), cache, new, rows)


def appended(op: ops.Append, past: Node, new: Node, starts: Node) -> Node:
    """Write `ops.Append` in primitives, which copy the past once."""
    old = past.shape[2]
    kept = apply(
        lambda x, row, start: scalar.select(row < start, x, 0), past, places(old, 2, 4), expand_dims(starts, [2, 3])
    )
    # A start that the past does not reach is sent out of range, for the scatter to report.
    starts = apply(
        lambda start, old, room: scalar.select(start > old, room, start), starts, *map(size_scalar, (old, op.room))
    )
    padded = emit(ops.Pad((0,) * 4, (0, 0, op.room - old, 0)), kept, constant(0, past.dtype))
    return with_new_rows(padded, new, starts, 2)
