"""Layers that need to know where each tap of a window lies, which they work out as tensors of indices."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.errors import ModelError
from ulna.ir import dims, ops, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import INT64, is_float
from ulna.layers.builder import constant, require_at_most, require_equal, size_scalar
from ulna.layers.tensor.elementwise import add, apply, call, cast, divide, multiply, subtract, widened
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import expand_dims, places, reshape
from ulna.layers.tensor.reduction import reduce


def flat_index(coordinates: Sequence[Node], lengths: Sequence[Dim]) -> tuple[Node, Node]:
    """The row-major index of the element nearest to some int64 coordinates, and whether they are all in range."""
    index, is_inside = constant(0, INT64), constant(True)
    for coordinate, length in zip(coordinates, map(size_scalar, lengths), strict=True):
        index = apply(lambda outer, at, n: outer * n + functions.clamp(at, 0, n - 1), index, coordinate, length)
        is_inside = apply(lambda outer, at, n: outer & (at >= 0) & (at < n), is_inside, coordinate, length)
    return index, is_inside


def places_of_maxima(x: Node, maxima: Node, window: ops.Window) -> Node:
    """Where in its picture, counting by rows, each result of a max pool first occurs within its window."""
    batch, *lengths, channels = x.shape
    rank = len(lengths)
    coordinates = []
    for axis in range(rank):
        starts = multiply(places(window.output[axis], axis, 2 * rank), size_scalar(window.strides[axis]))
        offsets = multiply(places(window.size[axis], rank + axis, 2 * rank), size_scalar(window.dilations[axis]))
        coordinates.append(subtract(add(starts, offsets), size_scalar(window.before[axis])))
    index, is_inside = flat_index(coordinates, lengths)

    def place_if_best(element: Expr, best: Expr, place: Expr, counts: Expr) -> Expr:
        is_best = functions.equal(element, best)
        is_best = is_best | functions.is_nan(element) if is_float(element.dtype) else is_best
        return scalar.select(is_best & counts, place, dims.LARGEST_SIZE)

    taps = range(rank + 1, 2 * rank + 1)
    elements = gather(reshape(x, (batch, dims.product(lengths), channels)), index, 1)
    candidates = apply(
        place_if_best, elements, expand_dims(maxima, taps), expand_dims(index, [-1]), expand_dims(is_inside, [-1])
    )
    return reduce("min", candidates, taps, keep_axes=False)


def sum_patches(
    x: Node,
    image: Sequence[Dim],
    block: Sequence[Dim],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Sequence[tuple[int, int]],
) -> Node:
    """Adds `[batch, channels * taps, windows]` into `[batch, channels, image...]`, each tap at the place it covers."""
    if min(*strides, *dilations) < 1 or min(map(min, padding)) < 0:
        raise ModelError("a window's strides and dilations must be positive, and its padding not negative")
    rank = len(image)
    taps, windows, counts, is_whole = [], [], [], constant(True)
    for axis, (length, size, stride, dilation) in enumerate(zip(image, block, strides, dilations, strict=True)):
        counts.append((length + sum(padding[axis]) - (size - 1) * dilation - 1) // stride + 1)
        require_at_most(1, size, "a block's size must be at least {}, not {}")
        require_at_most(1, counts[-1], "a block must fit the padded image")
        taps.append(places(size, rank + axis, 2 * rank))
        padded = add(places(length, axis, 2 * rank), size_scalar(padding[axis][0]))
        start = subtract(padded, multiply(taps[-1], size_scalar(dilation)))
        windows.append(divide(start, size_scalar(stride)))
        is_whole = call("and", is_whole, call("eq", multiply(windows[-1], size_scalar(stride)), start))
    area = dims.product(block)
    require_equal(x.shape[1] % area, 0, "the columns do not hold whole blocks: {} rows are left over")
    require_equal(x.shape[2], dims.product(counts), "there are {} columns for {} blocks")
    index, is_inside = flat_index(taps + windows, [*block, *counts])
    by_channel = reshape(x, (x.shape[0], dims.maximum(x.shape[1] // area, 0), dims.maximum(area, 0) * x.shape[2]))
    terms = apply(
        lambda element, counted: scalar.select(counted, element, 0),
        widened(gather(by_channel, index, 2)),
        call("and", is_inside, is_whole),
    )
    return cast(reduce("add", terms, range(-rank, 0), keep_axes=False), x.dtype)
