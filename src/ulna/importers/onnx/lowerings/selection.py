"""Operators whose results have sizes that depend on data."""

from __future__ import annotations

import numpy as np

from ulna.errors import UnsupportedError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import INT64
from ulna.layers.builder import axis_of, constant, size_scalar
from ulna.layers.tensor import selection
from ulna.layers.tensor.elementwise import apply
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import broadcast_to, concat, places, reshape, split, transpose
from ulna.layers.tensor.ordering import scatter_elements, top_k


def non_zero(layer: Layer) -> Node:
    return transpose(selection.nonzero(layer.input()), [1, 0])


def compress(layer: Layer) -> Node:
    x, condition = layer.inputs(2)
    return selection.compress(x if layer.has("axis") else reshape(x, [x.size]), condition, layer.integer("axis", 0))


def unique(layer: Layer) -> list[Node]:
    """The distinct elements, where each first occurs, which of them each element is, and how often each occurs."""
    x = layer.input()
    if layer.has("axis") and (axis_of(layer.integer("axis"), x.rank), x.rank) != (0, 1):
        raise UnsupportedError("distinct slices along an axis are not supported, only distinct elements")
    values, numbers = selection.unique(reshape(x, [x.size]))
    count = values.size
    if layer.flag("sorted", True):
        values, order = top_k(values, count, largest=False)
        numbers = gather(scatter_elements(places(count), order, places(count), 0), numbers)
    firsts = scatter_elements(broadcast_to(size_scalar(x.size), [count]), numbers, places(x.size), 0, "min")
    zeros, ones = broadcast_to(constant(0, INT64), [count]), broadcast_to(constant(1, INT64), [x.size])
    return [values, firsts, numbers, scatter_elements(zeros, numbers, ones, 0, "add")]


def non_max_suppression(layer: Layer) -> Node:
    boxes, scores = layer.inputs(2)
    if layer.flag("center_point_box"):
        centres, sides = split(boxes, -1, [2, 2])
        boxes = concat(
            [apply(lambda c, s: c - s * 0.5, centres, sides), apply(lambda c, s: c + s * 0.5, centres, sides)], -1
        )
    most, overlap, least = (layer.optional(i) or constant(default) for i, default in ((2, 0), (3, 0.0), (4, -np.inf)))
    return selection.suppress_boxes(boxes, scores, most, overlap, least)


LOWERINGS: dict[str, Lowering] = {
    "Compress": compress,
    "NonMaxSuppression": non_max_suppression,
    "NonZero": non_zero,
    "Unique": unique,
}
