"""Host operators that choose among elements: sorting, finding duplicates, and box suppression."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ulna.ir.scalar.dtypes import FLOAT32, INT32, INT64, Array


def ascending_order(x: Array, count: Array) -> Array:
    """Return the first `count` of the positions that sort each row. NaN is the greatest, and ties stay in order."""
    return np.argsort(x, axis=-1, kind="stable")[..., : int(count)]


def descending_order(x: Array, count: Array) -> Array:
    """Do as `ascending_order` does, from each row's greatest element down.

    Sorting the reversed row keeps ties in order without negating, which not every integer survives.
    """
    return np.asarray(x.shape[-1] - 1 - np.argsort(x[..., ::-1], axis=-1, kind="stable")[..., ::-1][..., : int(count)])


def first_occurrences(x: Array) -> Array:
    """Return, for each element of a vector, the position of the first that equals it."""
    _, firsts, groups = np.unique(x, return_index=True, return_inverse=True, equal_nan=False)
    return np.asarray(firsts[groups], INT64)


# Box suppression. A box is two opposite corners, in either order.


class _Boxes:
    def __init__(self, corners: Array) -> None:
        self._low, self._high = np.minimum(corners[:, :2], corners[:, 2:]), np.maximum(corners[:, :2], corners[:, 2:])
        self._areas = np.prod(self._high - self._low, axis=-1)

    def overlaps(self, box: int, others: Array) -> Array:
        """Intersection over union, and 0 where there is no area."""
        sides = np.minimum(self._high[box], self._high[others]) - np.maximum(self._low[box], self._low[others])
        shared = np.prod(np.maximum(sides, 0), axis=-1)
        return np.where(shared > 0, shared / (self._areas[box] + self._areas[others] - shared), 0)

    def survivors(self, scores: Array, most: int, overlap: Array, least_score: Array) -> Iterator[int]:
        """Yield the boxes that survive, best first. Each removes those that overlap it by more than `overlap`."""
        waiting = np.flatnonzero(scores > least_score)
        waiting = waiting[descending_order(scores[waiting], np.asarray(len(waiting)))]
        for _ in range(most):
            if not len(waiting):
                return
            best, waiting = waiting[0], waiting[1:]
            yield best
            waiting = waiting[~(self.overlaps(best, waiting) > overlap)]


def survivors(corners: Array, scores: Array, most: Array, overlap: Array, least_score: Array) -> Array:
    """Return `[batch, classes, most]`: the boxes that survive in each class, best first, and then -1."""
    found = np.full((*scores.shape[:2], int(most)), -1, INT32)
    for batch, boxes in enumerate(map(_Boxes, corners)):
        for row, each in zip(found[batch], scores[batch], strict=True):
            kept = list(boxes.survivors(each, int(most), overlap, least_score))
            row[: len(kept)] = kept
    return found


def suppress_softly(
    corners: Array, scores: Array, most: Array, overlap: Array, least_score: Array, sigma: Array
) -> Array:
    """`most` rows: each survivor's number and the bits of its final score, then -1.

    A survivor removes the boxes that overlap it by `overlap` or more. If `sigma` is not 0 it lowers the others' scores.
    """
    boxes, waiting = _Boxes(corners), np.flatnonzero(scores > least_score)
    scores, decay = scores[waiting], FLOAT32.type(-0.5 / sigma if sigma else 0)
    found: list[tuple[int, int]] = []
    while len(waiting) and len(found) < most:
        place = np.argmax(scores)
        best = waiting[place]
        found.append((best, scores[place].view(INT32)))
        overlaps = boxes.overlaps(best, waiting)
        scores = scores * np.exp(decay * overlaps * overlaps)
        stays = (waiting != best) & (overlaps < overlap) & (scores > least_score)
        waiting, scores = waiting[stays], scores[stays]
    return _padded(np.array(found, INT32).reshape(-1, 2), int(most))


def _padded(rows: Array, count: int) -> Array:
    return np.pad(rows, [(0, count - len(rows)), (0, 0)], constant_values=-1)
