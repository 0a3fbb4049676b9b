"""Transcendental functions of float32 as plain arithmetic, for targets whose own versions are not vectorised.

The coefficients are minimax fits for relative error, over the range that each function clamps its argument to.
Results are within four units in the last place.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ulna.ir.scalar.dtypes import FLOAT32, FLOAT64, INT32
from ulna.ir.scalar.expr import Expr, bitcast, call, cast, literal, select
from ulna.ir.scalar.functions import clamp, equal, maximum

ROUNDER = 1.5 * 2**23
"""Adding it to a float32 below 2**22 rounds that to a whole number, which the sum's low bits then hold."""

_LN2_HIGH = 0.693359375  # so few bits that its product with an exponent is exact
_EXP = (1, 1, 0.499999934, 0.166665205, 0.0416683899, 0.00836873582, 0.00138145599)
_ERF_TOP = (1.12837915, 0.19040695, 0.0527487917, 0.00376563891, 0.000284883427, 2.05008628e-06)
_ERF_BOTTOM = (1, 0.502076507, 0.114109316, 0.0149692604, 0.00116254122, 3.80917413e-05)
_TANH_TOP = (1, 0.133797196, 0.00349403651, 2.05835112e-05, 1.33191091e-08)
_TANH_BOTTOM = (1, 0.467130349, 0.0258710808, 0.000328309594, 7.76203557e-07)
_LOG = (-0.499999916, 0.333339503, -0.250017557, 0.199620684, -0.165704948, 0.149180026, -0.143076423, 0.0873491205)
_ARCTANGENT = (
    1,
    -0.333331527,
    0.199937725,
    -0.142110526,
    0.106659924,
    -0.0755218509,
    0.043211481,
    -0.0163676733,
    0.00292062337,
)
_SINE = (1, -0.166666595, 0.00833306622, -0.000198096009, 2.60577598e-06)

SINE_REACH = 2.0**22
"""Up to here `sin` and `cos` hold. A target must compute them in another way beyond."""

_PI_HIGH, _PI_LOW = 3.141592651605606, 1.984187159361081e-09
"""The first has 29 bits, so its product with a number of half turns is exact."""
_ROOT_OF_HALF_BITS = 0x3F3504F3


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


def log(x: Expr) -> Expr:
    """`n ln 2 + log(1 + f)`, where `x` is `2**n * (1 + f)` and `1 + f` is within a factor of the root of 2 from 1."""
    is_subnormal = x < 2.0**-126
    bits = bitcast(select(is_subnormal, x * 2.0**24, x), INT32)
    exponent = (bits - _ROOT_OF_HALF_BITS) >> 23
    f = bitcast(bits - (exponent << 23), FLOAT32) - 1
    n = cast(exponent, FLOAT32) - select(is_subnormal, literal(24, FLOAT32), 0)
    result = call("muladd", n, math.log(2), call("muladd", f * f, _polynomial(f, _LOG), f))
    return select(x > 0, select(x < math.inf, result, x), select(equal(x, 0), literal(-math.inf, FLOAT32), math.nan))


def log1p(x: Expr) -> Expr:
    """`log(1 + x)`, with a second term that puts back what rounding the sum lost."""
    total = 1 + x
    return select(equal(total, 1), x, log(total) + select(abs(x) < 1, (x - (total - 1)) / total, 0))


def sin(x: Expr) -> Expr:
    return _sine(x, 0)


def cos(x: Expr) -> Expr:
    return _sine(x, 0.5)


def _sine(x: Expr, lead: float) -> Expr:
    """`sin(x + lead * pi)`. Half turns are taken off in float64, so that a result near zero keeps its precision."""
    wide, rounder = cast(x, FLOAT64), 1.5 * 2**52
    whole = call("muladd", wide, 1 / math.pi, lead) + rounder - rounder
    rest = cast(wide - (whole - lead) * _PI_HIGH - (whole - lead) * _PI_LOW, FLOAT32)
    result = clamp(rest * _polynomial(rest * rest, _SINE), -1, 1)
    return bitcast(bitcast(result, INT32) ^ (bitcast(cast(whole, FLOAT32) + ROUNDER, INT32) << 31), FLOAT32)


def atan(x: Expr) -> Expr:
    angle = _angle(abs(x), literal(1, FLOAT32))
    return select(x < 0, -angle, select(x > 0, angle, x))


def asin(x: Expr) -> Expr:
    angle = _angle(abs(x), call("sqrt", (1 - x) * (1 + x)))
    return select(x < 0, -angle, select(x > 0, angle, x))


def acos(x: Expr) -> Expr:
    angle = _angle(call("sqrt", (1 - x) * (1 + x)), abs(x))
    return select(x < 0, math.pi - angle, angle)


def _angle(rise: Expr, run: Expr) -> Expr:
    """The angle of a slope in the first quadrant."""
    is_steep = rise > run
    slope = select(is_steep, run, rise) / select(is_steep, rise, run)
    angle = slope * _polynomial(slope * slope, _ARCTANGENT)
    return select(is_steep, math.pi / 2 - angle, angle)


APPROXIMATIONS: dict[str, Callable[[Expr], Expr]] = {
    each.__name__: each for each in (exp, erf, tanh, log, log1p, atan, asin, acos)
}
SINES: dict[str, Callable[[Expr], Expr]] = {"sin": sin, "cos": cos}
