"""exp, tanh and erf of float32 as plain arithmetic, for targets whose own versions are not vectorised.

The coefficients are minimax fits for relative error, over the range that each function clamps its argument to.
Results are within four units in the last place.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ulna.ir.scalar.dtypes import FLOAT32, INT32
from ulna.ir.scalar.expr import Expr, bitcast, call, literal
from ulna.ir.scalar.functions import clamp, maximum

ROUNDER = 1.5 * 2**23
"""Adding it to a float32 below 2**22 rounds that to a whole number, which the sum's low bits then hold."""

_LN2_HIGH = 0.693359375  # so few bits that its product with an exponent is exact
_EXP = (1, 1, 0.499999934, 0.166665205, 0.0416683899, 0.00836873582, 0.00138145599)
_ERF_TOP = (1.12837915, 0.19040695, 0.0527487917, 0.00376563891, 0.000284883427, 2.05008628e-06)
_ERF_BOTTOM = (1, 0.502076507, 0.114109316, 0.0149692604, 0.00116254122, 3.80917413e-05)
_TANH_TOP = (1, 0.133797196, 0.00349403651, 2.05835112e-05, 1.33191091e-08)
_TANH_BOTTOM = (1, 0.467130349, 0.0258710808, 0.000328309594, 7.76203557e-07)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = literal(coefficients[-1], FLOAT32)
    for coefficient in reversed(coefficients[:-1]):
        total = call("muladd", total, x, coefficient)
    return total


def exp(x: Expr) -> Expr:
    """`2**n * exp(x - n ln 2)`. Results below 2e-38 become zero, which spares the CPU its slow subnormal path."""
    return _exp(clamp(x, -87.6, 89))


def _exp(x: Expr) -> Expr:
    shifted = call("muladd", x, 1 / math.log(2), ROUNDER + 126)
    n = shifted - (ROUNDER + 126)
    rest = call("muladd", n, _LN2_HIGH - math.log(2), call("muladd", n, -_LN2_HIGH, x))
    half_power = bitcast(bitcast(shifted, INT32) << 23, FLOAT32)  # 2**(n - 1): 2**128 itself would overflow
    return _polynomial(rest, [2 * each for each in _EXP]) * half_power


def exp_of_negative(x: Expr) -> Expr:
    """`exp` of what is at most 0, or NaN, as in a softmax. It gives exactly 1 for 0."""
    return _exp(maximum(x, -87.6))


def _odd_ratio(x: Expr, reach: float, top: Sequence[float], bottom: Sequence[float]) -> Expr:
    """An odd function that has flattened out at 1 by `reach`."""
    x = clamp(x, -reach, reach)
    return clamp(x * _polynomial(x * x, top) / _polynomial(x * x, bottom), -1, 1)


def erf(x: Expr) -> Expr:
    return _odd_ratio(x, 4.2, _ERF_TOP, _ERF_BOTTOM)


def tanh(x: Expr) -> Expr:
    return _odd_ratio(x, 10, _TANH_TOP, _TANH_BOTTOM)


APPROXIMATIONS: dict[str, Callable[[Expr], Expr]] = {"exp": exp, "erf": erf, "tanh": tanh}
