"""Layers whose results have a size that depends on data."""

from __future__ import annotations

from ulna.errors import ModelError
from ulna.ir import dims, ops, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar import functions
from ulna.ir.scalar.dtypes import BOOL, FLOAT32, INT32, INT64
from ulna.ir.types import TensorType
from ulna.layers.builder import constant, emit, require_at_most, require_equal, size_scalar, sizes_in
from ulna.layers.tensor.elementwise import apply, cast, widened
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import broadcast_to, narrow, places, reshape, stack
from ulna.layers.tensor.ordering import MOST_RANKED, cumulate, scatter_nd
from ulna.layers.tensor.reduction import reduce


def _count(flags: Node) -> dims.Dim:
    (count,) = sizes_in(reduce("add", cast(flags, INT64), range(flags.rank)))
    return dims.clamp(count, 0, dims.LARGEST_SIZE)


def true_positions(x: Node) -> Node:
    """The row-major positions of the elements that are not zero, in order."""
    flags = cast(reshape(x, [x.size]), BOOL)
    count = _count(flags)
    # The n-th true element goes to place n, counting from 1. All the others go to place 0, which is dropped.
    targets = apply(lambda flag, n: scalar.select(flag, n, 0), flags, cumulate("add", cast(flags, INT64), 0))
    blank = broadcast_to(constant(0, INT64), [count + 1])
    return narrow(scatter_nd(blank, reshape(targets, [x.size, 1]), emit(ops.Iota(x.size))), 0, 1, count)


def nonzero(x: Node) -> Node:
    """The int64 coordinates of the elements that are not zero, as `[count, rank]`."""
    flat = true_positions(x)
    if x.rank == 0:
        return broadcast_to(constant(0, INT64), [flat.size, 0])

    def coordinate(axis: int) -> Node:
        stride, size = size_scalar(dims.product(x.shape[axis + 1 :])), size_scalar(x.shape[axis])
        return apply(lambda at, stride, size: scalar.call("rem", at / stride, size), flat, stride, size)

    return stack([coordinate(axis) for axis in range(x.rank)], 1)


def compress(x: Node, condition: Node, axis: int) -> Node:
    """The slices along `axis` for which `condition`, a vector that may be shorter, is true."""
    return gather(x, true_positions(condition), axis)


def unique(x: Node) -> tuple[Node, Node]:
    """The distinct elements of a vector in order of first occurrence, and where each element is among them."""
    firsts = emit(ops.Host("first_occurrences", TensorType(INT64, x.shape)), widened(x))
    is_first = apply(functions.equal, firsts, places(x.size))
    return compress(x, is_first, 0), gather(cumulate("add", cast(is_first, INT64), 0, exclusive=True), firsts)


def suppress_boxes(corners: Node, scores: Node, most: Node, overlap: Node, least_score: Node) -> Node:
    """Non-maximum suppression of `[batch, boxes, 4]` for each class of `[batch, classes, boxes]`.

    Gives a row of batch, class and box for each survivor; within a class the best comes first.
    """
    if corners.rank != 3 or scores.rank != 3:
        raise ModelError(f"boxes {corners.type} and scores {scores.type} must both have rank 3")
    for size, wanted in zip(corners.shape, (scores.shape[0], scores.shape[2], 4), strict=True):
        require_equal(size, wanted, "the boxes have a size of {} where {} is needed")
    (limit,) = sizes_in(reshape(cast(most, INT64), ()))
    found = survivors(corners, scores, limit, overlap, least_score)
    kept = true_positions(apply(lambda box: box >= 0, found))
    _, classes, room = (size_scalar(size) for size in found.shape)
    columns = (
        apply(lambda at, classes, room: at / room / classes, kept, classes, room),
        apply(lambda at, classes, room: scalar.call("rem", at / room, classes), kept, classes, room),
        cast(gather(reshape(found, [found.size]), kept), INT64),
    )
    return stack(columns, 1)


def survivors(corners: Node, scores: Node, most: Dim, overlap: Node, least_score: Node) -> Node:
    """Suppress as `suppress_boxes` does. Gives int32 `[batch, classes, most]`, with -1 after each last survivor."""
    require_at_most(scores.shape[2], MOST_RANKED, "{} boxes are too many to sort; the limit is {}")
    most = dims.clamp(most, 0, scores.shape[2])
    floats = (cast(each, FLOAT32) for each in (corners, scores))
    limits = (reshape(cast(each, FLOAT32), ()) for each in (overlap, least_score))
    return emit(
        ops.Host("survivors", TensorType(INT32, (*scores.shape[:2], most))), *floats, size_scalar(most), *limits
    )
