"""Splitting and joining by views: boxes within a tensor, each given by its origin."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ulna.errors import ModelError, UnsupportedError
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.layers.tensor.movement import concat, narrow


class _View(NamedTuple):
    part: Node
    origin: Sequence[int]


def split_views(x: Node, origins: Sequence[Sequence[Dim]], shapes: Sequence[Sequence[Dim]]) -> list[Node]:
    """Cut out a box of each shape at its origin. They may overlap, and need not cover `x`."""
    if len(origins) != len(shapes) or any(len(each) != x.rank for each in (*origins, *shapes)):
        raise ModelError(f"each view of {x.type} needs an origin and a shape of {x.rank} numbers")
    parts = []
    for origin, shape in zip(origins, shapes, strict=True):
        part = x
        for axis, (start, count) in enumerate(zip(origin, shape, strict=True)):
            part = narrow(part, axis, start, count)
        parts.append(part)
    return parts


def concat_views(parts: Sequence[Node], origins: Sequence[Sequence[int]]) -> Node:
    """Put each part at its origin.

    The parts may come in any order and meet along any axes, but must fill a box with no gap and no overlap.
    """
    if len(parts) != len(origins) or len({*(part.rank for part in parts), *map(len, origins)}) != 1:
        raise ModelError("there must be parts of one rank to join, and for each an origin of that many numbers")
    if any(start < 0 for origin in origins for start in origin):
        raise ModelError("the origin of a view cannot be negative")
    views = [_View(part, origin) for part, origin in zip(parts, origins, strict=True) if part.size != 0]
    return _joined(views, 0) if views else parts[0]


def _joined(views: Sequence[_View], axis: int) -> Node:
    """Cuts `axis` wherever a view starts or ends, and builds each slab from the later axes."""
    if not views:
        raise ModelError("the views leave a gap")
    if axis == views[0].part.rank:
        if len(views) > 1:
            raise ModelError(f"the views at {list(views[0].origin)} and {list(views[1].origin)} overlap")
        return views[0].part
    if not any(view.origin[axis] for view in views):
        return _joined(views, axis + 1)
    spans = [_span(view, axis) for view in views]
    slabs = []
    for start, end in itertools.pairwise(sorted({0, *itertools.chain(*spans)})):
        pieces = [
            _View(narrow(view.part, axis, start - first, end - start), view.origin)
            for view, (first, last) in zip(views, spans, strict=True)
            if first <= start < last
        ]
        slabs.append(_joined(pieces, axis + 1))
    return concat(slabs, axis)


def _span(view: _View, axis: int) -> tuple[int, int]:
    length = view.part.shape[axis]
    if not isinstance(length, int):
        raise UnsupportedError(f"views that are joined along axis {axis} must have constant sizes there")
    return view.origin[axis], view.origin[axis] + length
