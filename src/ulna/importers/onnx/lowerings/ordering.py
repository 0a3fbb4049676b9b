"""Running totals, sorting and scattering."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.ir import scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.ops import Reduction
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import BOOL, INT64, is_arithmetic, is_float
from ulna.layers import control
from ulna.layers.builder import axis_of, constant, require_at_most, require_equal, size_scalar, sizes_in
from ulna.layers.tensor import ordering
from ulna.layers.tensor.elementwise import apply, cast, divide, widened
from ulna.layers.tensor.movement import along, broadcast_to, places, reshape

_Scatter: TypeAlias = Callable[[Node, Node, Reduction | None], Node]
"""Of data, updates and how they combine, at indices that it holds."""

_REDUCTIONS: dict[str, Reduction | None] = {"none": None, "add": "add", "mul": "mul", "min": "min", "max": "max"}


def cumulate(kind: Reduction, layer: Layer) -> Node:
    x, (axis,) = layer.input(), sizes_in(reshape(layer.input(1), ()))
    along = partial(ordering.cumulate, kind, x, exclusive=layer.flag("exclusive"), reverse=layer.flag("reverse"))
    if isinstance(axis, int):
        return along(axis)
    if x.rank == 0:
        raise ModelError("a scalar has no axis")
    require_at_most(-x.rank, axis, "an axis must be at least {}, not {}")
    require_at_most(axis, x.rank - 1, "an axis of {} is beyond the last, {}")
    return _along_named_axis(along, axis % x.rank, range(x.rank))[0]


def _along_named_axis(along: Callable[[int], Node], axis: Dim, choices: range) -> list[Node]:
    """Make a branch for each axis that the run might name."""
    first, rest = choices[0], choices[1:]
    if not rest:
        return [along(first)]
    is_named = apply(lambda named: functions.equal(named, first), size_scalar(axis))
    return control.branch(is_named, lambda: [along(first)], lambda: _along_named_axis(along, axis, rest))


def scatter_nd(layer: Layer) -> Node:
    data, indices, updates = layer.inputs(3)
    return _scattered(layer, data, updates, lambda into, new, kind: ordering.scatter_nd(into, indices, new, kind))


def scatter_elements(layer: Layer) -> Node:
    (data, indices, updates), axis = layer.inputs(3), layer.integer("axis", 0)
    return _scattered(
        layer, data, updates, lambda into, new, kind: ordering.scatter_elements(into, indices, new, axis, kind)
    )


def _scattered(layer: Layer, data: Node, updates: Node, scatter: _Scatter) -> Node:
    name = layer.choice("reduction", *_REDUCTIONS, "mean")
    return _mean(data, updates, scatter) if name == "mean" else scatter(data, updates, _REDUCTIONS[name])


def _mean(data: Node, updates: Node, scatter: _Scatter) -> Node:
    """Return the mean of each element and its updates. Integers round down."""
    if updates.dtype != data.dtype:
        raise ModelError(f"{updates.dtype} cannot be scattered into {data.dtype}")
    if not is_arithmetic(data.dtype) or data.dtype == BOOL:
        raise UnsupportedError(f"a mean of {data.dtype} is not supported")

    def total(function: Callable[[Node], Node]) -> Node:
        return scatter(function(data), function(updates), "add")

    counts = total(lambda x: broadcast_to(constant(1, INT64), x.shape))
    if is_float(data.dtype):
        sums = total(widened)
        return cast(divide(sums, cast(counts, sums.dtype)), data.dtype)

    def long_division(high: Expr, low: Expr, count: Expr) -> Expr:
        rest = functions.floor_modulo(high, count)
        return (high - rest) / count * 2**32 + (rest * 2**32 + low) / count

    # The halves of 64 bits are summed apart, since the sum of whole numbers might overflow where their mean does not.
    wide = data.dtype if data.dtype.itemsize == 8 else INT64
    high = total(lambda x: cast(apply(lambda whole: scalar.call("shr", whole, 32), cast(x, wide)), INT64))
    low = total(lambda x: cast(apply(lambda whole: whole & (2**32 - 1), cast(x, wide)), INT64))
    return cast(apply(long_division, high, low, counts), data.dtype)


def tensor_scatter(layer: Layer) -> Node:
    """Writes new rows into a cache, from a place that each item of the batch has for itself."""
    (cache, rows), is_circular = layer.inputs(2), layer.choice("mode", "linear", "circular") == "circular"
    axis = axis_of(layer.integer("axis", -2), cache.rank)
    if axis == 0 or rows.rank != cache.rank:
        raise ModelError(f"{rows.type} cannot be written along axis {axis} of {cache.type}")
    require_at_most(rows.shape[axis], cache.shape[axis], "{} rows do not fit a cache of {}")
    for other in set(range(cache.rank)) - {axis}:
        require_equal(rows.shape[other], cache.shape[other], "the rows have a size of {} where the cache has {}")

    def place(start: Expr, row: Expr, room: Expr) -> Expr:
        if is_circular:
            return functions.floor_modulo(start + row, room)
        return scalar.select(start < 0, room, start + row)  # out of range, for the scatter to report

    starts = along(cast(layer.optional(2) or constant([0]), INT64), 0, rows.rank)
    indices = apply(place, starts, places(rows.shape[axis], axis, rows.rank), size_scalar(cache.shape[axis]))
    return ordering.scatter_elements(cache, broadcast_to(indices, rows.shape), rows, axis)


def top_k(layer: Layer) -> tuple[Node, Node]:
    layer.disregard("sorted")  # any order will do, so a sorted one will
    (count,) = [layer.integer("k")] if layer.opset < 10 else sizes_in(reshape(layer.input(1), ()))
    return ordering.top_k(layer.input(), count, layer.integer("axis", -1), largest=layer.flag("largest", True))


LOWERINGS: dict[str, Lowering] = {
    "CumProd": partial(cumulate, "mul"),
    "CumSum": partial(cumulate, "add"),
    "Scatter": scatter_elements,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "TensorScatter": tensor_scatter,
    "TopK": top_k,
}
