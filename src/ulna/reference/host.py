"""The functions of Host nodes: work that has no kernel, and so runs only on CpuRef."""

from __future__ import annotations

import numpy as np

from ulna.scalar.dtypes import INT64, Array


def ascending_order(x: Array) -> Array:
    return np.argsort(x, axis=-1, kind="stable")


def descending_order(x: Array) -> Array:
    """Sorting the reversed row keeps ties in order without negating, which not every integer survives."""
    return np.asarray(x.shape[-1] - 1 - ascending_order(x[..., ::-1])[..., ::-1])


def suppress_boxes(corners: Array, scores: Array, most: Array, overlap: Array, least_score: Array) -> Array:
    """A row for each survivor, then rows of -1. A box is two opposite corners, in either order."""
    low, high = np.minimum(corners[..., :2], corners[..., 2:]), np.maximum(corners[..., :2], corners[..., 2:])
    areas = np.prod(high - low, axis=-1)
    rows, count = np.full((scores.size, 3), -1, INT64), 0
    for batch, class_ in np.ndindex(*scores.shape[:2]):
        waiting = descending_order(scores[batch, class_])
        waiting = waiting[scores[batch, class_, waiting] > least_score]
        limit = count + int(most)
        while len(waiting) and count < limit:
            best, waiting = waiting[0], waiting[1:]
            rows[count], count = (batch, class_, best), count + 1
            sides = np.minimum(high[batch, best], high[batch, waiting]) - np.maximum(
                low[batch, best], low[batch, waiting]
            )
            shared = np.prod(np.maximum(sides, 0), axis=-1)
            waiting = waiting[~(shared / (areas[batch, best] + areas[batch, waiting] - shared) > overlap)]
    return rows
