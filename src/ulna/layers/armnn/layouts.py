"""Arm NN's data layouts, which say where a picture or a volume keeps its channels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, TypeAlias, get_args

from ulna.errors import ModelError
from ulna.ir.graph import Node
from ulna.layers.tensor.movement import move_axis

Layout: TypeAlias = Literal["NHWC", "NCHW", "NDHWC", "NCDHW"]


def channel_axis(layout: Layout) -> int:
    """Return the channels' axis, counted from the end, since a tensor of lower rank lacks the leading axes."""
    if layout not in get_args(Layout):
        raise ModelError(f"a layout must be one of {', '.join(get_args(Layout))}, not {layout!r}")
    return layout.index("C") - len(layout)


def in_layout(layer: Callable[[Node], Node], x: Node, layout: Layout) -> Node:
    """Applies a layer that is written for channels last. Between such layers, a pass cancels the transposes."""
    axis = channel_axis(layout)
    if x.rank != len(layout):
        raise ModelError(f"the layout {layout} does not suit {x.type}")
    return move_axis(layer(move_axis(x, axis, -1)), -1, axis)
