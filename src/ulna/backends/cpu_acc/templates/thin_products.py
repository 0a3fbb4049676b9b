"""Picks out the products that are better written as folds, since the matrix template would have one column for them."""

from __future__ import annotations

import math

from ulna.backends.cpu_acc.templates.depthwise.taps import LARGEST_WINDOW
from ulna.ir import dims, ops
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import FLOAT32

_LEAST_DEPTH = 16
"""A dot product with fewer contiguous terms spends its time adding up its lanes."""

_MOST_PADDING = 4096
"""A fold reads a padded copy of its input. This bounds the pixels that a window, with its padding, may add."""


def is_thin(node: Node) -> bool:
    """Tell whether a product is a dot product for each row, or a depthwise layer that has no template."""
    x, weights = node.inputs
    is_dot = node.dtype == FLOAT32 and node.shape[-1] == 1 and dims.bounds(x.shape[-1])[1] >= _LEAST_DEPTH
    if not isinstance(node.op, ops.Conv):
        return is_dot and isinstance(node.op, ops.MatMul)
    window = node.op.window
    axes = zip(window.size, window.dilations, window.before, strict=True)
    if math.prod((taps - 1) * dilation + 1 + dims.bounds(before)[1] for taps, dilation, before in axes) > _MOST_PADDING:
        return False
    is_tiled = len(window.size) == 2 and weights.array is not None and math.prod(window.size) <= LARGEST_WINDOW
    is_depthwise = weights.shape[-2:] == (1, node.op.groups)
    return is_dot or (is_depthwise and (node.op.groups == 1 or not is_tiled))
