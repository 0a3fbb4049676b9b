"""The last stage of a single-shot detector: from offsets and scores for each anchor to the best few boxes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ulna import dims, scalar
from ulna.ir.graph import Node
from ulna.layers import selection
from ulna.layers.builder import constant, size_tensor
from ulna.layers.elementwise import apply, cast, multiply
from ulna.layers.indexing import Range, gather, gather_nd, subscript
from ulna.layers.movement import concat, expand_dims, narrow, pad, split, stack, transpose
from ulna.layers.ordering import top_k
from ulna.layers.reduction import arg_reduce, reduce
from ulna.scalar.dtypes import FLOAT32, INT64


@dataclass(frozen=True)
class Suppression:
    most: int
    least_score: float
    overlap: float
    most_per_class: int | None = None
    """With it, classes are suppressed separately. Otherwise each box stands for its best class, and all compete."""


def decode_boxes(offsets: Node, anchors: Node, scales: tuple[float, ...]) -> Node:
    """From `[anchors, 4]` in the order y, x, height, width, to the corners top, left, bottom, right."""
    shifts, growths = split(multiply(offsets, constant(1 / np.array(scales), FLOAT32)), -1, [2, 2])
    centres, sides = split(anchors, -1, [2, 2])

    def corner(half: float) -> Node:
        return apply(
            lambda shift, growth, centre, side: shift * side + centre + scalar.call("exp", growth) * side * half,
            shifts,
            growths,
            centres,
            sides,
        )

    return concat([corner(-0.5), corner(0.5)], -1)


def detect(corners: Node, scores: Node, rule: Suppression) -> list[Node]:
    """From `[boxes, 4]` and `[boxes, classes]`: the best boxes, classes and scores, padded with 0, and a count."""
    is_joint = rule.most_per_class is None
    contenders = transpose(reduce("max", scores, [1]) if is_joint else scores, [1, 0])
    just_below = np.nextafter(FLOAT32.type(rule.least_score), FLOAT32.type(-np.inf))  # a score at the limit counts
    settings = map(constant, (rule.most if is_joint else rule.most_per_class, rule.overlap, just_below))
    rows = selection.suppress_boxes(expand_dims(corners, [0]), expand_dims(contenders, [0]), *settings)
    classes, boxes = (subscript(rows, [Range(), column]) for column in (1, 2))
    if is_joint:
        classes = arg_reduce("max", gather(scores, boxes), 1, INT64, keep_axis=False)
    count = dims.minimum(rows.shape[0], rule.most)
    best, order = top_k(gather_nd(scores, stack([boxes, classes], 1)), count)
    results = gather(corners, gather(boxes, order)), cast(gather(classes, order), FLOAT32), best
    padded = (pad(each, [0] * each.rank, [rule.most - count, *[0] * (each.rank - 1)]) for each in results)
    return [*(expand_dims(narrow(each, 0, 0, rule.most), [0]) for each in padded), cast(size_tensor([count]), FLOAT32)]
