"""Sliding windows, and the pooling layers. Tensors are `[batch, spatial..., channels]`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from ulna.errors import ModelError, UnsupportedError
from ulna.ir import dims, ops
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import is_float, is_integer
from ulna.layers.builder import constant, emit, require_at_most
from ulna.layers.tensor.elementwise import cast, divide, widened
from ulna.layers.tensor.movement import broadcast_to
from ulna.layers.tensor.reduction import reduce

Padding: TypeAlias = Literal["valid", "same", "same_lower"] | Sequence[tuple[int, int]]
"""A rule, or the amounts before and after each spatial axis. "same" puts an odd one at the end."""


def window_over(
    x: Node,
    size: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    padding: Padding = "valid",
    *,
    round_up: bool = False,
) -> ops.Window:
    """Lay out the windows that slide over `x`.

    With `round_up` a last, partial window counts too, unless it would start in the padding at the end.
    """
    rank = x.rank - 2
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    amounts = [(0, 0)] * rank if isinstance(padding, str) else padding
    if rank < 1 or not len(size) == len(strides) == len(dilations) == len(amounts) == rank:
        raise ModelError(
            f"a window of size {list(size)} with its strides, dilations and padding does not suit {x.type}"
        )
    if min(*size, *strides, *dilations) < 1 or min(min(pair) for pair in amounts) < 0:
        raise ModelError("a window's size, strides and dilations must be positive, and its padding not negative")
    before: list[Dim] = []
    output: list[Dim] = []
    for length, taps, stride, dilation, (front, back) in zip(
        x.shape[1:-1], size, strides, dilations, amounts, strict=True
    ):
        span = (taps - 1) * dilation + 1
        if front or back:
            require_at_most(1, length, "a padded window needs an input of size {} or more, not {}")
        if padding in ("same", "same_lower"):
            output.append(dims.ceil_div(length, stride))
            total = dims.maximum((output[-1] - 1) * stride + span - length, 0)
            before.append(total // 2 if padding == "same" else total - total // 2)
            continue
        count = (length + front + back - span + (stride - 1 if round_up else 0)) // stride + 1
        if round_up:
            count = dims.minimum(count, dims.ceil_div(length + front, stride))
        require_at_most(0, count, f"a window that spans {span} does not fit the input, and would give {{1}} outputs")
        before.append(front)
        output.append(count)
    return ops.Window(tuple(size), tuple(strides), tuple(dilations), tuple(before), tuple(output))


def pool(kind: ops.Reduction, x: Node, window: ops.Window) -> Node:
    """Combines each window's elements. Padding takes no part."""
    if not (is_float(x.dtype) or is_integer(x.dtype)):
        raise UnsupportedError(f"pooling of {x.dtype} is not supported")
    window = _trimmed(window, x.shape[1:-1])
    if window.size == x.shape[1:-1] and set(window.output + window.dilations) == {1} and set(window.before) == {0}:
        return reduce(kind, x, range(1, x.rank - 1))
    return cast(emit(ops.Pool(kind, window), widened(x)), x.dtype)


def _trimmed(window: ops.Window, lengths: dims.Shape) -> ops.Window:
    """Drop the taps that only ever fall on padding, so that the work is bounded by the input's size."""
    size, before = list(window.size), list(window.before)
    for axis, (length, front, count) in enumerate(zip(lengths, window.before, window.output, strict=True)):
        if isinstance(length, int) and isinstance(front, int) and isinstance(count, int) and count > 0:
            dilation = window.dilations[axis]
            first = max((front - (count - 1) * window.strides[axis]) // dilation, 0)
            last = min((front + length - 1) // dilation, size[axis] - 1)
            if first <= last:
                size[axis], before[axis] = last - first + 1, front - first * dilation
    return replace(window, size=tuple(size), before=tuple(before))


def average_pool(x: Node, window: ops.Window, counted_padding: Sequence[tuple[Dim, Dim]] | None = None) -> Node:
    """Average each window.

    The divisor counts the taps that fall on the input, or on as much padding round it as `counted_padding` gives.
    """
    total = pool("add", widened(x), window)
    margins = counted_padding or [(0, 0)] * len(window.size)
    counted = [front + length + back for length, (front, back) in zip(x.shape[1:-1], margins, strict=True)]
    before = tuple(amount - front for amount, (front, _) in zip(window.before, margins, strict=True))
    counts = pool("add", broadcast_to(constant(1, total.dtype), [1, *counted, 1]), replace(window, before=before))
    if counts.array is not None and counts.array.size and counts.array.min() == counts.array.max():
        counts = constant(counts.array.min())
    return cast(divide(total, counts), x.dtype)
