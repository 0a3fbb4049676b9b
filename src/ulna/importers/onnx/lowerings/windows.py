"""Convolution and pooling.

ONNX keeps channels first, so each of these layers stands between two transposes, which `passes.transposes` cancels.
"""

from __future__ import annotations

from collections.abc import Sequence

from ulna import dims
from ulna.dims import Dim
from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.layer import Layer
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.layers import linear, reduction, windows
from ulna.layers.movement import move_axis, transpose

_AUTOMATIC_PADDING: dict[str, windows.Padding] = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def _channels_last(x: Node) -> Node:
    if x.rank < 3:
        raise ModelError(f"{x.type} does not have a batch axis, a channel axis and a spatial axis")
    return move_axis(x, 1, -1)


def _channels_first(x: Node) -> Node:
    return move_axis(x, -1, 1)


def _padding(layer: Layer, rank: int) -> windows.Padding:
    rule, pads = layer.choice("auto_pad", "NOTSET", *_AUTOMATIC_PADDING), layer.integers("pads", ()) or (0,) * 2 * rank
    if len(pads) != 2 * rank:
        raise ModelError(f"pads {list(pads)} do not suit {rank} spatial axes")
    if rule == "NOTSET":
        return list(zip(pads[:rank], pads[rank:], strict=True))
    if any(pads):
        raise ModelError(f"pads cannot be given together with auto_pad {rule}")
    return _AUTOMATIC_PADDING[rule]


def _window(layer: Layer, x: Node, size: Sequence[int], *, round_up: bool = False) -> ops.Window:
    strides, dilations = layer.integers("strides", ()), layer.integers("dilations", ())
    padding = _padding(layer, x.rank - 2)
    # The specification gives automatic padding the same output size in both rounding modes.
    return windows.window_over(x, size, strides, dilations, padding, round_up=round_up and not isinstance(padding, str))


def _pooling_window(layer: Layer, x: Node) -> ops.Window:
    return _window(layer, x, layer.integers("kernel_shape"), round_up=layer.flag("ceil_mode"))


def conv(layer: Layer) -> Node:
    x, weights = _channels_last(layer.input(0)), layer.input(1)
    if weights.rank != x.rank:
        raise ModelError(f"weights of {weights.type} do not suit an input of rank {x.rank}")
    size = [dim for dim in weights.shape[2:] if isinstance(dim, int)]
    if len(size) < weights.rank - 2:
        raise UnsupportedError("the weights of a convolution must have a constant shape")
    window = _window(layer, x, layer.integers("kernel_shape", size))
    weights = transpose(weights, [*range(2, weights.rank), 1, 0])
    return _channels_first(linear.conv(x, weights, layer.optional(2), window, layer.integer("group", 1)))


def max_pool(layer: Layer) -> Node:
    layer.disregard("storage_order")  # it concerns only the second output
    x = _channels_last(layer.input())
    return _channels_first(windows.pool("max", x, _pooling_window(layer, x)))


def average_pool(layer: Layer) -> Node:
    x = _channels_last(layer.input())
    window = _pooling_window(layer, x)
    counted = _declared_padding(layer, x, window) if layer.flag("count_include_pad") else None
    return _channels_first(windows.average_pool(x, window, counted))


def _declared_padding(layer: Layer, x: Node, window: ops.Window) -> Sequence[tuple[Dim, Dim]]:
    """With `ceil_mode` a window may reach beyond this, and what lies there is not counted."""
    padding = _padding(layer, x.rank - 2)
    if not isinstance(padding, str):
        return padding
    return [
        (before, dims.maximum(window.reach(axis) - before - x.shape[1 + axis], 0))
        for axis, before in enumerate(window.before)
    ]


def global_average_pool(layer: Layer) -> Node:
    x = _channels_last(layer.input())
    return _channels_first(reduction.mean(x, range(1, x.rank - 1)))


def global_max_pool(layer: Layer) -> Node:
    x = _channels_last(layer.input())
    return _channels_first(reduction.reduce("max", x, range(1, x.rank - 1)))
