"""Linear functions of the coordinates of an index space, which is what addresses are."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ulna.ir import dims
from ulna.ir.dims import Dim, Shape


@dataclass(frozen=True)
class Affine:
    """A linear function of a point.

    `offset + strides . coordinates + inner . counters`, the counters being those of the nearest enclosing fold.

    An axis of constant size 1 always has stride 0, so broadcasting changes nothing. `inner` is empty or not all 0.
    """

    offset: Dim
    strides: Shape
    inner: Shape = ()

    def transposed(self, order: Sequence[int]) -> Affine:
        return replace(self, strides=tuple(self.strides[axis] for axis in order))

    def sliced(self, starts: Shape, steps: Shape, shape: Shape) -> Affine:
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        strides = (
            0 if size == 1 else step * stride for size, step, stride in zip(shape, steps, self.strides, strict=True)
        )
        return Affine(offset, tuple(strides), self.inner)

    def reshaped(self, old: Shape, new: Shape) -> Affine | None:
        """Return the same addresses over new axes, or None if those cut across a jump in the old ones."""
        runs = [
            (dims.product(old[axis] for axis in run), self.strides[run[-1]]) for run in even_runs(old, [self.strides])
        ]
        left, stride = runs.pop() if runs else (1, 0)
        strides: list[Dim] = []
        for size in reversed(new):
            if left == 1 and size != 1 and runs:
                left, stride = runs.pop()
            # The outermost run takes whatever axes remain: the sizes are known to match, even if not provably.
            rest = dims.exact_quotient(left, size) if runs else left
            if rest is None:
                return None
            strides.append(0 if size == 1 else stride)
            left, stride = rest, stride * size
        return None if runs else replace(self, strides=tuple(reversed(strides)))

    def with_inner(self, inner: Iterable[Dim]) -> Affine:
        inner = tuple(inner)
        return replace(self, inner=inner if any(stride != 0 for stride in inner) else ())


def row_major(shape: Shape) -> Affine:
    return Affine(0, tuple(0 if size == 1 else dims.product(shape[axis + 1 :]) for axis, size in enumerate(shape)))


def even_runs(shape: Shape, strides: Sequence[Shape]) -> list[list[int]]:
    """The axes, without those of size 1, in runs that each of `strides` steps through as if they were one axis."""
    runs: list[list[int]] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if runs and all(each[runs[-1][-1]] == each[axis] * size for each in strides):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs
