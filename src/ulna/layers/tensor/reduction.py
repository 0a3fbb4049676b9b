"""Layers that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ulna.errors import UnsupportedError
from ulna.ir import dims, ops, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import BOOL, INT32, INT64, DType, is_arithmetic, is_float
from ulna.layers.builder import axes_of, axis_of, emit, require_at_most, require_equal, size_scalar
from ulna.layers.tensor.elementwise import apply, cast, divide, widened
from ulna.layers.tensor.movement import reshape, squeeze


def reduce(kind: ops.Reduction, x: Node, axes: Iterable[int], *, keep_axes: bool = True) -> Node:
    """Combine the elements along `axes`. On booleans, min is "all" and max is "any"."""
    if not is_arithmetic(x.dtype) or (x.dtype == BOOL and kind in ("add", "mul")):
        raise UnsupportedError(f"a reduction by {kind} of {x.dtype} is not supported")
    axes = axes_of(axes, x.rank)
    longer = tuple(axis for axis in axes if x.shape[axis] != 1)
    result = cast(emit(ops.Reduce(kind, longer), widened(x)), x.dtype) if longer else x
    return result if keep_axes else squeeze(result, axes)


def mean(x: Node, axes: Iterable[int], *, keep_axes: bool = True) -> Node:
    if x.dtype == BOOL:
        raise UnsupportedError("a mean of bool is not supported")
    axes = axes_of(axes, x.rank)
    total = reduce("add", widened(x) if is_float(x.dtype) else cast(x, INT64), axes, keep_axes=keep_axes)
    count = size_scalar(dims.product(x.shape[axis] for axis in axes))
    return cast(divide(total, cast(count, total.dtype)), x.dtype)


def over_varying_axes(
    function: Callable[[Node, Sequence[int]], Node], x: Node, axes: Sequence[Dim], *, keep_axes: bool
) -> Node:
    """A reduction whose axes each run supplies. `function` takes constant axes, and keeps them.

    Each axis of size `n` becomes a pair: `(1, n)` if it is named, and `(n, 1)` if not. The second of every pair is
    then reduced, so the choice of axes is only a matter of sizes.
    """
    for axis in axes:
        require_at_most(axis, x.rank - 1, "axis {} is out of range: the last is {}")
        require_at_most(-x.rank, axis, "axis {1} is out of range: the first is {0}")
    named = [
        dims.clamp(sum(dims.if_zero(axis - name, 1, 0) for axis in axes for name in (each, each - x.rank)), 0, 1)
        for each in range(x.rank)
    ]
    # A maximum is opaque, which keeps the products of these sizes short.
    kept = [dims.maximum(size * (1 - is_named), is_named) for size, is_named in zip(x.shape, named, strict=True)]
    gone = [dims.maximum(size * is_named, 1 - is_named) for size, is_named in zip(x.shape, named, strict=True)]
    pairs = reshape(x, [size for pair in zip(kept, gone, strict=True) for size in pair])
    result = function(pairs, range(1, pairs.rank, 2))
    if keep_axes:
        return reshape(result, kept)
    require_equal(sum(named), len(axes), "only {} of {} axes are distinct")
    places = [each - sum(named[:each]) for each in range(x.rank)]
    return reshape(
        result,
        [
            dims.maximum(sum(dims.if_zero(places[i] - place, kept[i] * (1 - named[i]), 0) for i in range(x.rank)), 0)
            for place in range(x.rank - len(axes))
        ],
    )


def places_along(axis: int, shape: dims.Shape) -> Node:
    """The position of each element on one axis, as int64 that broadcasts to `shape`."""
    axis = axis_of(axis, len(shape))
    return reshape(emit(ops.Iota(shape[axis])), [size if each == axis else 1 for each, size in enumerate(shape)])


def arg_reduce(kind: ops.Reduction, x: Node, axis: int, dtype: DType, *, keep_axis: bool, last: bool = False) -> Node:
    """Where the min or max lies: the first place if there are several, or the last. A NaN beats every number."""
    axis = axis_of(axis, x.rank)
    count = x.shape[axis]
    require_at_most(1, count, "an arg-max or arg-min needs at least {} element, not {}")
    require_at_most(count, 2**31 - 1, "an arg-max or arg-min over {} elements exceeds the limit of {}")
    if isinstance(x.op, ops.Dequantize) and x.op.quantization.axis is None:
        x = x.inputs[0]  # the integers are in the same order
    places = cast(places_along(axis, x.shape), INT32)

    def place_if_best(element: Expr, best: Expr, place: Expr) -> Expr:
        is_best = functions.equal(element, best)
        is_best = is_best | functions.is_nan(element) if is_float(element.dtype) else is_best
        return scalar.select(is_best, place, -1 if last else 2**31 - 1)

    candidates = apply(place_if_best, x, reduce(kind, x, [axis]), places)
    return cast(reduce("max" if last else "min", candidates, [axis], keep_axes=keep_axis), dtype)


def softmax(x: Node, axis: int) -> Node:
    if not is_float(x.dtype):
        raise UnsupportedError(f"softmax of {x.dtype} is not supported")
    return cast(emit(ops.Softmax(axis_of(axis, x.rank)), widened(x)), x.dtype)
