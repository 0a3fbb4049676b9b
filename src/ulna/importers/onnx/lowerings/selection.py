"""Operators whose results have sizes that depend on data."""

from __future__ import annotations

import numpy as np

from ulna.importers.onnx.layer import Layer, Lowering
from ulna.ir.graph import Node
from ulna.layers import selection
from ulna.layers.builder import constant
from ulna.layers.elementwise import apply
from ulna.layers.movement import concat, reshape, split, transpose


def non_zero(layer: Layer) -> Node:
    return transpose(selection.nonzero(layer.input()), [1, 0])


def compress(layer: Layer) -> Node:
    x, condition = layer.inputs(2)
    return selection.compress(x if layer.has("axis") else reshape(x, [x.size]), condition, layer.integer("axis", 0))


def non_max_suppression(layer: Layer) -> Node:
    boxes, scores = layer.inputs(2)
    if layer.flag("center_point_box"):
        centres, sides = split(boxes, -1, [2, 2])
        boxes = concat(
            [apply(lambda c, s: c - s * 0.5, centres, sides), apply(lambda c, s: c + s * 0.5, centres, sides)], -1
        )
    most, overlap, least = (layer.optional(i) or constant(default) for i, default in ((2, 0), (3, 0.0), (4, -np.inf)))
    return selection.suppress_boxes(boxes, scores, most, overlap, least)


LOWERINGS: dict[str, Lowering] = {"Compress": compress, "NonMaxSuppression": non_max_suppression, "NonZero": non_zero}
