"""Layers that rescale a tensor by its own statistics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ulna import dims, scalar
from ulna.ir.graph import Node
from ulna.layers.builder import axis_of
from ulna.layers.elementwise import apply, call, cast, divide, multiply, reals, subtract
from ulna.layers.movement import reshape
from ulna.layers.reduction import arg_reduce, mean, places_along, reduce
from ulna.layers.windows import pool, window_over
from ulna.scalar import functions
from ulna.scalar.dtypes import INT64


class Standardized(NamedTuple):
    result: Node
    mean: Node
    inverse_deviation: Node


def moments(x: Node, axes: Sequence[int]) -> tuple[Node, Node]:
    """The mean and the variance. It takes two passes, since the mean square less the squared mean would cancel."""
    centre = mean(x, axes)
    centred = subtract(x, centre)
    return centre, mean(multiply(centred, centred), axes)


def inverse_root_mean_square(x: Node, axes: Sequence[int], epsilon: float) -> Node:
    return apply(lambda square: 1 / scalar.call("sqrt", square + epsilon), mean(multiply(x, x), axes))


def standardize(x: Node, axes: Sequence[int], epsilon: float) -> Standardized:
    """To a mean of 0 and a variance of 1. The caller widens half floats, since it has more to do before rounding."""
    centre = mean(x, axes)
    centred = subtract(x, centre)
    factor = inverse_root_mean_square(centred, axes, epsilon)
    return Standardized(multiply(centred, factor), centre, factor)


def to_unit_norm(x: Node, axis: int, *, is_euclidean: bool) -> Node:
    """Zeros stay zeros. The largest magnitude is divided out first, lest the sum overflow or vanish."""
    largest = reduce("max", call("abs", reals(x)), [axis])
    scaled = divide(reals(x), apply(lambda top: scalar.select((top > 0) & (top < math.inf), top, 1), largest))
    total = reduce("add", multiply(scaled, scaled) if is_euclidean else call("abs", scaled), [axis])
    norm = call("sqrt", total) if is_euclidean else total
    return cast(divide(scaled, apply(lambda n: scalar.select(functions.equal(n, 0), 1, n), norm)), x.dtype)


def local_response(x: Node, axis: int, size: int, *, alpha: float, beta: float, bias: float) -> Node:
    """`x / (bias + alpha * sum(x ** 2)) ** beta`, over `size` neighbours. An even window has more of them after."""
    axis, wide = axis_of(axis, x.rank), reals(x)
    squares = reshape(
        multiply(wide, wide), (dims.product(x.shape[:axis]), x.shape[axis], dims.product(x.shape[axis + 1 :]))
    )
    sums = reshape(pool("add", squares, window_over(squares, [size], padding="same")), x.shape)
    return cast(apply(lambda each, total: each * _inverse_power(total * alpha + bias, beta), wide, sums), x.dtype)


def _inverse_power(x: scalar.Expr, exponent: float) -> scalar.Expr:
    """The usual exponents become square roots, which unlike `pow` are vector code."""
    root = scalar.call("sqrt", x)
    if exponent in (0.5, 0.75):
        return 1 / (root if exponent == 0.5 else root * scalar.call("sqrt", root))
    return scalar.call("pow", x, -exponent)


def log_softmax(x: Node, axis: int) -> Node:
    wide = reals(x)
    shifted = subtract(wide, reduce("max", wide, [axis]))
    return cast(subtract(shifted, call("log", reduce("add", call("exp", shifted), [axis]))), x.dtype)


def hardmax(x: Node, axis: int) -> Node:
    """1 at the first of the greatest elements along an axis, and 0 elsewhere."""
    best = arg_reduce("max", x, axis, INT64, keep_axis=True)
    return cast(apply(functions.equal, best, places_along(axis, x.shape)), x.dtype)
