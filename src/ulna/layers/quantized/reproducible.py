"""Float32 arithmetic that gives the same bits on every device, for the inside of quantized layers.

Devices agree on a single sum or product, but not on the order of a long sum, on fused multiply-adds, or on the last
bits of a quotient, a root or a power. Here each of those is rewritten in the operations of `meaning.EXACT`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ulna.ir import dims, ops, scalar
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, Term, bitcast, call, cast, select
from ulna.ir.scalar.approximations import APPROXIMATIONS, ROUNDER
from ulna.ir.scalar.dtypes import FLOAT32, INT32, INT64
from ulna.ir.scalar.functions import clamp, equal, is_nan, not_equal
from ulna.layers.builder import constant, emit
from ulna.layers.tensor.elementwise import add, apply, multiply
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import narrow, pad, places, squeeze
from ulna.layers.tensor.reduction import reduce

_TINY = 2.0**-126
"""The least normal number. Some devices take anything smaller for zero, so these functions all do."""

_LONGEST_SHORT_SUM = 2**10
"""Up to so many terms, rounding each to 30 bits loses no more than a pairwise sum of floats may."""

_FRACTION_BITS = 23
_EXPONENT_FIELD = 0xFF << _FRACTION_BITS


def _bits_of(number: float) -> int:
    return int(np.float32(number).view(INT32))


# Functions of one element


@functools.lru_cache(64)
def expression(root: Expr) -> Expr:
    """`root` without the operations that devices round differently. The trigonometric ones stay."""

    def rewritten(part: Expr) -> Expr | None:
        formula = _FORMULAS.get(part.op) if part.dtype == FLOAT32 else None
        return None if formula is None else expression(formula(*part.args))

    return scalar.transform(root, rewritten)


def _residual(x: Expr, a: Expr, b: Expr) -> Expr:
    """`x - a * b` for a product near `x`. Halves of 12 bits multiply without rounding."""
    a_high, b_high = (bitcast(bitcast(each, INT32) & -(1 << 12), FLOAT32) for each in (a, b))
    a_low, b_low = a - a_high, b - b_high
    return x - a_high * b_high - a_high * b_low - a_low * b_high - a_low * b_low


def _reciprocal(x: Expr) -> Expr:
    """Return `1 / x`.

    Negating the bits negates the logarithm, roughly. Each of Newton's steps then squares the error.
    """
    size = abs(x)
    guess = bitcast(_bits_of(1) + _bits_of(0.975) - bitcast(size, INT32), FLOAT32)
    for _ in range(3):
        guess = guess + guess * (1 - size * guess)
    result = select(size < _TINY, math.inf, select(size > 2.0**125, 0, guess))
    return select(bitcast(x, INT32) < 0, -result, result)


def _quotient(a: Expr, b: Expr) -> Expr:
    """Return `a / b`.

    The correction makes it exact where float32 can hold the answer, which a floor or a tie after it relies on.
    """
    if b.op == "literal" and 2.0**125 < abs(b.value) < math.inf:
        a, b = a * 2.0**-8, b * 2.0**-8  # a mask is divided by the lowest float, whose reciprocal is out of range
    reciprocal = _reciprocal(b)
    rough = a * reciprocal
    corrected = rough + _residual(a, rough, b) * reciprocal
    return select(is_nan(corrected), rough, corrected)


def _square_root(x: Expr) -> Expr:
    """Return the square root by way of the inverse root, whose steps need no division."""
    guess = bitcast(_bits_of(1) // 2 + _bits_of(0.966) - (bitcast(x, INT32) >> 1), FLOAT32)
    for _ in range(3):
        guess = guess + guess * (0.5 - x * guess * guess * 0.5)
    rough = x * guess
    return _for_positive(x, rough + _residual(x, rough, rough) * guess * 0.5, at_zero=0)


def _logarithm(x: Expr) -> Expr:
    """Return the natural logarithm.

    With `x = m * 2**n` and `m` about 1, `log(m)` is `2 * atanh((m - 1) / (m + 1))`, whose series is short.
    """
    exponent = (bitcast(x, INT32) - _bits_of(math.sqrt(0.5))) >> _FRACTION_BITS
    mantissa = bitcast(bitcast(x, INT32) - (exponent << _FRACTION_BITS), FLOAT32)
    ratio = (mantissa - 1) * _reciprocal(mantissa + 1)
    series: Term = 0
    for power in (9, 7, 5, 3):
        series = ratio * ratio * (series + 2 / power)
    return _for_positive(x, cast(exponent, FLOAT32) * math.log(2) + ratio * (series + 2), at_zero=-math.inf)


def _for_positive(x: Expr, result: Expr, at_zero: float) -> Expr:
    """Completes a function that has no value below zero, and grows without bound."""
    return select(abs(x) < _TINY, at_zero, select(x < 0, math.nan, select(x < math.inf, result, x)))


def _log1p(x: Expr) -> Expr:
    """Return `log(1 + x)`. The second term puts back what rounding `1 + x` lost."""
    total = 1 + x
    return call("log", total) + select(abs(x) < 1, (x - (total - 1)) * _reciprocal(total), 0)


def _expm1(x: Expr) -> Expr:
    half = call("tanh", x * 0.5)
    return select(abs(x) < 1, 2 * half / (1 - half), call("exp", x) - 1)


def _power(x: Expr, y: Expr) -> Expr:
    size = select(equal(y, 0) | equal(abs(x), 1), 1, call("exp", y * call("log", abs(x))))
    is_whole, is_odd = equal(call("floor", y), y), not_equal(call("floor", y * 0.5) * 2, y)
    return select(x < 0, select(is_whole, select(is_odd, -size, size), math.nan), size)


_FORMULAS: dict[str, Callable[..., Expr]] = {
    **{name: APPROXIMATIONS[name] for name in ("exp", "erf", "tanh")},
    "muladd": lambda a, b, c: a * b + c,
    "div": _quotient,
    "sqrt": _square_root,
    "log": _logarithm,
    "log1p": _log1p,
    "expm1": _expm1,
    "pow": _power,
}


# Folds


def total(x: Node, axes: Sequence[int]) -> Node:
    """A sum in fixed point, with 30 bits below the leading one of its largest term, or 60 if it may be long."""

    def leading_power(largest: Expr) -> Expr:
        return clamp(bitcast(bitcast(largest, INT32) & _EXPONENT_FIELD, FLOAT32), _TINY * 2**30, 2.0**127)

    def in_units(term: Expr, unit: Expr) -> Expr:
        return term * bitcast(2 * _bits_of(1) - bitcast(unit, INT32), FLOAT32)

    def whole_sum(terms: Node) -> Node:
        count = reduce("add", apply(lambda term: cast(_nearest_integer(term), INT64), terms), axes)
        return apply(lambda each: cast(each, FLOAT32), count)

    def in_reals(count: Expr, unit: Expr, low: Expr, high: Expr) -> Expr:
        # If a term is infinite or NaN, the extremes alone decide the sum.
        return select((low > -math.inf) & (high < math.inf), count * unit, low + high)

    least, greatest = reduce("min", x, axes), reduce("max", x, axes)
    unit = apply(lambda low, high: leading_power(call("max", -low, high)) * 2.0**-30, least, greatest)
    terms = apply(in_units, x, unit)
    count = whole_sum(terms)
    if dims.bounds(dims.product(x.shape[axis] for axis in axes))[1] > _LONGEST_SHORT_SUM:
        fractions = whole_sum(apply(lambda term: (term - call("rint", term)) * 2.0**30, terms))
        count = apply(lambda whole, rest: whole + rest * 2.0**-30, count, fractions)
    return apply(in_reals, count, unit, least, greatest)


def _nearest_integer(x: Expr) -> Expr:
    """Round a number below 2**31 to an integer.

    It does so in two parts that `ROUNDER` can hold. A cast would saturate, which x86 does a lane at a time.
    """
    high = x * 2.0**-9 + ROUNDER
    low = x - (high - ROUNDER) * 2.0**9 + ROUNDER
    return ((bitcast(high, INT32) - _bits_of(ROUNDER)) << 9) + (bitcast(low, INT32) - _bits_of(ROUNDER))


def product(x: Node, axes: Sequence[int]) -> Node:
    """The end of a running product, which every backend takes in order. A leading 1 serves an empty axis."""
    for axis in axes:
        padded = pad(x, _on_axis(axis, 1, x.rank), [0] * x.rank, constant(1, x.dtype))
        x = narrow(emit(ops.Cumulate("mul", axis), padded), axis, x.shape[axis], 1)
    return x


def window_totals(x: Node, window: ops.Window) -> Node:
    """A pool of sums, as a `total` over the taps of one axis at a time."""
    for spatial, axis in enumerate(range(1, x.rank - 1)):
        front = window.before[spatial]
        back = dims.maximum(window.reach(spatial) - front - x.shape[axis], 0)
        starts = multiply(places(window.output[spatial], 0, 2), constant(window.strides[spatial], INT64))
        offsets = multiply(places(window.size[spatial], 1, 2), constant(window.dilations[spatial], INT64))
        padded = pad(x, _on_axis(axis, front, x.rank), _on_axis(axis, back, x.rank))
        x = squeeze(total(gather(padded, add(starts, offsets), axis), [axis + 1]), [axis + 1])
    return x


def _on_axis(axis: int, amount: dims.Dim, rank: int) -> list[dims.Dim]:
    return [amount if each == axis else 0 for each in range(rank)]
