"""Running totals, sorting and scattering."""

from __future__ import annotations

from functools import partial

from ulna.errors import ModelError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.ir.graph import Node
from ulna.ir.ops import Reduction
from ulna.layers import control, ordering
from ulna.layers.builder import require_at_most, size_scalar, sizes_in
from ulna.layers.elementwise import apply
from ulna.layers.movement import reshape
from ulna.scalar import functions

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

    def from_axis(first: int) -> list[Node]:
        """A branch for each axis that the run might name."""
        if first == x.rank - 1:
            return [along(first)]
        is_named = apply(lambda named: functions.equal(named, first), size_scalar(axis % x.rank))
        return control.branch(is_named, lambda: [along(first)], lambda: from_axis(first + 1))

    return from_axis(0)[0]


def scatter_nd(layer: Layer) -> Node:
    data, indices, updates = layer.inputs(3)
    return ordering.scatter_nd(data, indices, updates, _REDUCTIONS[layer.choice("reduction", *_REDUCTIONS)])


def scatter_elements(layer: Layer) -> Node:
    data, indices, updates = layer.inputs(3)
    kind = _REDUCTIONS[layer.choice("reduction", *_REDUCTIONS)]
    return ordering.scatter_elements(data, indices, updates, layer.integer("axis", 0), kind)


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
    "TopK": top_k,
}
