"""Reductions, pools and gathers as expressions: loops and addresses in place of axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ulna.compiler.fusion.affine import Affine, even_runs
from ulna.compiler.fusion.kernels import Fold, index, is_fold, parts_of, size_value
from ulna.ir import dims, ops, scalar
from ulna.ir.dims import Dim, Shape
from ulna.ir.reference.sums import identity
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import BOOL, DType


def can_fold(expr: Expr, axes: Sequence[int]) -> bool:
    """Folds do not nest: one inside `expr` must be the same all along `axes`, so that it can be computed first."""
    inner = (part for fold in parts_of(expr, "fold") for part in parts_of(fold, "index"))
    return all(part.data.strides[axis] == 0 for part in inner for axis in axes)


def fold_axes(kind: ops.Reduction, expr: Expr, shape: Shape, axes: Sequence[int]) -> Expr:
    """Turns `axes` into counters, as few as the addresses allow. They stay in the space, with size 1."""
    own = [part.data for part in scalar.walk(expr, stop=is_fold) if part.op == "index"]
    folded = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))
    runs = even_runs(folded, [affine.strides for affine in own]) or [[axes[0]]]

    def bound(part: Expr) -> Expr | None:
        if part.op != "index":
            return None
        strides = part.data.strides
        outer = tuple(0 if axis in axes else stride for axis, stride in enumerate(strides))
        return index(replace(part.data, strides=outer).with_inner(strides[run[-1]] for run in runs))

    first, *rest = (dims.product(shape[axis] for axis in run) for run in runs)
    extents = (first * dims.minimum(dims.product(rest), 1), *rest)  # no long loop round an empty one
    return scalar.make("fold", expr.dtype, [scalar.transform(expr, bound, stop=is_fold)], Fold(kind, extents))


def at_coordinates(expr: Expr, coordinates: Sequence[int | Expr], rank: int) -> Expr:
    """Move `expr` to a new space of this rank. Each of its axes is an axis of that space, or an int64 expression."""

    def moved(part: Expr) -> Expr | None:
        if part.op != "index":
            return None
        offset: Dim = part.data.offset
        strides: list[Dim] = [0] * rank
        inner: list[Dim] = []
        irregular = []
        for coordinate, stride in zip(coordinates, part.data.strides, strict=True):
            if isinstance(coordinate, int):
                strides[coordinate] += stride
            elif coordinate.op == "index":
                affine = coordinate.data
                offset += affine.offset * stride
                strides = [a + b * stride for a, b in zip(strides, affine.strides, strict=True)]
                if affine.inner:
                    inner = [
                        a + b * stride for a, b in zip(inner or [0] * len(affine.inner), affine.inner, strict=True)
                    ]
            elif stride != 0:
                irregular.append(coordinate * size_value(stride, rank))
        return sum(irregular, start=index(Affine(offset, tuple(strides)).with_inner(inner)))

    return scalar.transform(expr, moved)


def fold_window(op: ops.Pool, expr: Expr, shape: Shape) -> Expr:
    rank = len(shape)
    positions, inside = _under_window(op.window, shape, counters=rank - 2)
    body = scalar.select(inside, at_coordinates(expr, [0, *positions, rank - 1], rank), identity(op.kind, expr.dtype))
    return scalar.make("fold", expr.dtype, [body], Fold(op.kind, op.window.size))


def fold_convolution(op: ops.Conv, x: Expr, shape: Shape, weights: Expr, weights_shape: Shape, dtype: DType) -> Expr:
    """Write a convolution as a fold, where no template takes it.

    The counters are the taps, then the channels of a group, if it has several.
    """
    has_channels = weights_shape[-2] != 1
    rank, extents = len(shape), weights_shape[: -1 if has_channels else -2]
    counters = [index(Affine(0, (0,) * rank, _only(i, 1, len(extents)))) for i in range(len(extents))]
    positions, inside = _under_window(op.window, shape, len(extents))
    within = channel = counters[-1] if has_channels else size_value(0, rank)
    if op.groups > 1:
        output = index(Affine(0, _only(rank - 1, 1, rank)))
        first = output / size_value(weights_shape[-1] // op.groups, rank) * size_value(weights_shape[-2], rank)
        channel = first + channel if has_channels else first
    left = scalar.cast(at_coordinates(x, [0, *positions, channel], rank), dtype) - op.zero_point
    right = scalar.cast(at_coordinates(weights, [*counters[: rank - 2], within, rank - 1], rank), dtype)
    return scalar.make("fold", dtype, [scalar.select(inside, left, 0) * right], Fold("add", extents))


def _under_window(window: ops.Window, shape: Shape, counters: int) -> tuple[list[Expr], Expr]:
    """Where a tap lies, and whether that is inside. One in the padding is moved to the nearest element."""
    rank, positions, inside = len(shape), [], scalar.literal(True, BOOL)
    for axis, length in enumerate(shape[1:-1]):
        strides = _only(axis + 1, window.strides[axis] if window.output[axis] != 1 else 0, rank)
        position = index(Affine(-window.before[axis], strides, _only(axis, window.dilations[axis], counters)))
        if window.may_overhang(axis, length):
            nearest = functions.clamp(position, 0, size_value(length - 1, rank))
            is_inside = functions.equal(nearest, position)
            inside, position = is_inside if inside.op == "literal" else inside & is_inside, nearest
        positions.append(position)
    return positions, inside


def _only(axis: int, stride: int, rank: int) -> Shape:
    return tuple(stride if each == axis else 0 for each in range(rank))
