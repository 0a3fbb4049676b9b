"""Arm NN's pooling of pictures and volumes, whose rules at the edges are its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias, get_args

from ulna.errors import ModelError
from ulna.ir import dims, ops, scalar
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import INT32
from ulna.layers.armnn.layouts import Layout, in_layout
from ulna.layers.builder import constant, require_at_most
from ulna.layers.nn.windows import average_pool, pool, window_over
from ulna.layers.tensor.elementwise import apply, call, cast, multiply, reals
from ulna.layers.tensor.movement import broadcast_to

Algorithm: TypeAlias = Literal["max", "average", "l2"]
"""The last is the root of the mean square."""

_Margins: TypeAlias = Sequence[tuple[int, int]]
_Counted: TypeAlias = Sequence[tuple[dims.Dim, dims.Dim]]


def pooling(
    x: Node,
    algorithm: Algorithm,
    size: Sequence[int],
    strides: Sequence[int],
    padding: _Margins | Literal["same"] | None = None,
    *,
    counts_padding: bool = False,
    round_up: bool = False,
    layout: Layout = "NHWC",
) -> Node:
    """Pool as Arm NN does. A window that covers only padding gives 0. If every stride is 0, there is just one window.

    With `counts_padding`, which is Arm NN's IgnoreValue, a mean's divisor includes the padding, but not what a window
    that was rounded up reaches beyond it.
    """
    if algorithm not in get_args(Algorithm):
        raise ModelError(f"pooling must be one of {', '.join(get_args(Algorithm))}, not {algorithm!r}")
    if isinstance(padding, str):
        if round_up:
            raise ModelError("padding 'same' fixes the size of the result, so it cannot be rounded up")
        return in_layout(lambda picture: _same_size(picture, algorithm, size, strides, counts_padding), x, layout)
    margins = [(0, 0)] * len(size) if padding is None else padding

    def pooled(picture: Node) -> Node:
        window = _window(picture, size, strides, margins, round_up)
        result = _combined(picture, algorithm, window, margins if counts_padding else None)
        if any(max(pair) >= taps for pair, taps in zip(margins, size, strict=True)):
            covers_input = pool("max", broadcast_to(constant(1, INT32), [1, *picture.shape[1:-1], 1]), window)
            result = apply(lambda each, covers: scalar.select(covers > 0, each, 0), result, covers_input)
        return cast(result, x.dtype)

    return in_layout(pooled, x, layout)


def _same_size(
    x: Node, algorithm: Algorithm, size: Sequence[int], strides: Sequence[int], counts_padding: bool
) -> Node:
    """Pool with TensorFlow's padding, in which every window covers some of the input."""
    window = window_over(x, size, strides, padding="same")
    margins = [
        (front, dims.maximum(window.reach(axis) - front - length, 0))
        for axis, (front, length) in enumerate(zip(window.before, x.shape[1:-1], strict=True))
    ]
    return cast(_combined(x, algorithm, window, margins if counts_padding else None), x.dtype)


def _combined(x: Node, algorithm: Algorithm, window: ops.Window, counted: _Counted | None) -> Node:
    if algorithm == "max":
        return pool("max", x, window)
    x = reals(x)
    if algorithm == "average":
        return average_pool(x, window, counted)
    return call("sqrt", average_pool(multiply(x, x), window, counted))


def _window(x: Node, size: Sequence[int], strides: Sequence[int], margins: _Margins, round_up: bool) -> ops.Window:
    """Lay out a pool's windows.

    However the count is rounded, the last window is dropped if it starts beyond the input.
    """
    if len(strides) != len(size):
        raise ModelError(f"strides {list(strides)} do not suit a window of size {list(size)}")
    dense = window_over(x, size, padding=margins)
    for count in dense.output:
        require_at_most(1, count, f"a window of size {list(size)} does not fit the padded input")
    if not any(strides):
        return replace(dense, output=(1,) * len(size))
    window, output = window_over(x, size, strides, padding=margins), []
    for length, starts, stride, front in zip(x.shape[1:-1], dense.output, strides, dense.before, strict=True):
        last = dims.ceil_div(starts - 1, stride) if round_up else (starts - 1) // stride
        output.append(dims.maximum(dims.if_negative(last * stride - front - length, last + 1, last), 0))
    return replace(window, output=tuple(output))
