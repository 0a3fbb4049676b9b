"""Midpoint-radius interval arithmetic: float64 values, each with a bound on how far a float32 engine may be from it.

The bounds follow `docs/numerics.md`. A sum may be taken in any order, so its error goes by the sum of its terms'
magnitudes, and by nothing but its own terms. Sums and products of small whole numbers are exact.
"""

from dataclasses import dataclass

import numpy as np

LARGEST, SMALLEST = float(np.finfo(np.float32).max), float(np.finfo(np.float32).smallest_normal)

ROUNDING = 2**-18
"""What one layer may lose, relative to its terms: 64 roundings, where a pairwise sum of a million terms makes 20."""

UNDERFLOW = 4 * SMALLEST


@dataclass(frozen=True)
class Bounded:
    """An infinite or NaN `value` is certain. An infinite `error` allows anything, as after an overflow."""

    value: np.ndarray
    error: np.ndarray

    @classmethod
    def of(cls, value, error):
        is_unknown = ~np.isfinite(error)
        return cls(np.where(is_unknown, 0.0, value), np.where(is_unknown, np.inf, error))

    @classmethod
    def given(cls, array):
        """An input or a constant. A device may take a subnormal number for zero."""
        value = np.asarray(array, np.float64)
        return cls(value, np.where(np.abs(value) < SMALLEST, np.abs(value), 0))

    def __neg__(self):
        return Bounded(-self.value, self.error)

    @property
    def is_unknown(self):
        return np.isinf(self.error)

    @property
    def may_be_zero(self):
        return (self.error > 0) & (self.error >= np.abs(self.value))

    @property
    def is_whole(self):
        return not self.error.any() and np.array_equal(self.value, np.rint(self.value), equal_nan=True)

    @property
    def magnitude(self):
        """The most that each finite element may be, and 0 for the others."""
        return _finite(np.abs(self.value) + self.error)

    def holds(self, found):
        with np.errstate(invalid="ignore"):
            is_same = (found == self.value) | (np.isnan(found) & np.isnan(self.value))
            return is_same | self.is_unknown | (np.abs(found - self.value) <= self.error)


def _finite(array):
    return np.where(np.isfinite(array), array, 0)


def rounded(x, magnitude=None, *, is_whole=False):
    """Add the error of float32 arithmetic whose terms come to `magnitude`, by default that of `x` itself."""
    magnitude = x.magnitude if magnitude is None else magnitude
    is_exact = magnitude <= (2**24 if is_whole else 0)
    error = x.error + np.where(is_exact, 0, ROUNDING * magnitude + UNDERFLOW)
    error = np.where(np.isfinite(x.value), error, 0)
    return Bounded.of(x.value, np.where(magnitude > LARGEST, np.inf, error))


def monotonic(function, *operands):
    """Apply an exact function that never falls as an operand rises, or never rises, and that passes NaN on."""
    low, high = (function(*(x.value + sign * _finite(x.error) for x in operands)) for sign in (-1, 1))
    is_certain = (low == high) | (np.isnan(low) & np.isnan(high))
    slack = 2**-50 * (np.abs(low) + np.abs(high))  # for float64's own rounding, since a result may be at either end
    error = np.where(is_certain, 0, np.abs(high - low) / 2 + slack)
    is_unknown = np.isnan(function(*(np.where(x.is_unknown, np.nan, 1) for x in operands)))
    return Bounded.of((low + high) / 2, np.where(is_unknown, np.inf, error))


def summed(function, *operands):
    """Apply a function that only adds elements of its operands."""
    total = Bounded.of(function(*(x.value for x in operands)), function(*(x.error for x in operands)))
    return rounded(total, function(*(x.magnitude for x in operands)), is_whole=all(x.is_whole for x in operands))


def multiplied(function, a, b, *, may_be_exact=True):
    """Apply a function that adds products of an element of `a` and one of `b`."""
    magnitude = function(a.magnitude, b.magnitude)
    error = np.abs(magnitude - function(_finite(np.abs(a.value)), _finite(np.abs(b.value))))
    doubtful_pairs = [
        (a.is_unknown, np.ones(b.value.shape)),
        (np.ones(a.value.shape), b.is_unknown),
        (np.isinf(a.value), b.may_be_zero),
        (a.may_be_zero, np.isinf(b.value)),
    ]
    for left, right in doubtful_pairs:
        if left.any() and right.any():
            error = np.where(function(left * 1.0, right * 1.0) > 0, np.inf, error)
    total = Bounded.of(function(a.value, b.value), error)
    return rounded(total, magnitude, is_whole=may_be_exact and a.is_whole and b.is_whole)
