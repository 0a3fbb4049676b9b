"""Padding that repeats a tensor's own elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from ulna import dims
from ulna.dims import Dim
from ulna.errors import ModelError
from ulna.ir.graph import Node
from ulna.layers.builder import size_scalar
from ulna.layers.elementwise import apply
from ulna.layers.indexing import gather
from ulna.layers.movement import narrow, places
from ulna.scalar import Expr, functions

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
    """A negative amount crops, and what is cropped takes no part in the padding."""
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
