"""Padding that repeats a tensor's own elements, or goes between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from ulna.errors import ModelError
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, functions
from ulna.layers.builder import require_at_most, size_scalar
from ulna.layers.tensor.elementwise import apply
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import expand_dims, narrow, pad, places, reshape

EdgeMode: TypeAlias = Literal["reflect", "symmetric", "edge", "wrap"]
"""As in `numpy.pad`."""


def _reflected(position: Expr, size: Expr) -> Expr:
    period = functions.maximum(2 * size - 2, 1)
    phase = functions.floor_modulo(position, period)
    return functions.minimum(phase, period - phase)


def _symmetric(position: Expr, size: Expr) -> Expr:
    phase = functions.floor_modulo(position, 2 * size)
    return functions.minimum(phase, 2 * size - 1 - phase)


EDGE_SOURCES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "reflect": _reflected,
    "symmetric": _symmetric,
    "edge": lambda position, size: functions.clamp(position, 0, size - 1),
    "wrap": functions.floor_modulo,
}
"""The element that stands at a position, which may lie any distance outside an axis of this size."""


def pad_from_edges(x: Node, before: Sequence[Dim], after: Sequence[Dim], mode: EdgeMode) -> Node:
    """Pad with copies of the tensor's own elements.

    A negative amount crops, and what is cropped takes no part in the padding.
    """
    if not len(before) == len(after) == x.rank:
        raise ModelError(f"padding for {len(before)} axes does not suit a tensor of rank {x.rank}")
    # Inner axes come first, so that the last and largest step moves whole rows.
    for axis in reversed(range(x.rank)):
        front, back = before[axis], after[axis]
        kept = x.shape[axis] + dims.minimum(front, 0) + dims.minimum(back, 0)
        x = narrow(x, axis, dims.maximum(-front, 0), kept)
        front, back = dims.maximum(front, 0), dims.maximum(back, 0)
        if front != 0 or back != 0:
            sources = apply(
                lambda place, first, size: EDGE_SOURCES[mode](place - first, size),
                places(front + kept + back),
                size_scalar(front),
                size_scalar(kept),
            )
            x = gather(x, sources, axis)
    return x


def pad_between(x: Node, gaps: Sequence[Dim], fill: Node) -> Node:
    """Puts `gaps[axis]` copies of a one-element tensor between neighbours along each axis."""
    if len(gaps) != x.rank:
        raise ModelError(f"padding for {len(gaps)} axes does not suit a tensor of rank {x.rank}")
    for axis, amount in enumerate(gaps):
        require_at_most(0, amount, "the gap between elements must be at least {}, not {}")
        if amount != 0:
            gap = dims.maximum(amount, 0)
            after = [gap if each == axis + 1 else 0 for each in range(x.rank + 1)]
            spaced, length = pad(expand_dims(x, [axis + 1]), [0] * len(after), after, fill), x.shape[axis] * (gap + 1)
            x = reshape(spaced, (*x.shape[:axis], length, *x.shape[axis + 1 :]))
            x = narrow(x, axis, 0, dims.maximum(length - gap, 0))
    return x
