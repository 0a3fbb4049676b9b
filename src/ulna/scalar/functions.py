"""Named functions of one element, composed from the basic operations."""

from __future__ import annotations

import math

from ulna.scalar.dtypes import is_float
from ulna.scalar.expr import Expr, Term, call, select


def minimum(a: Term, b: Term) -> Expr:
    return call("min", a, b)


def maximum(a: Term, b: Term) -> Expr:
    return call("max", a, b)


def clamp(x: Expr, low: Term, high: Term) -> Expr:
    return minimum(maximum(x, low), high)


def equal(a: Term, b: Term) -> Expr:
    return call("eq", a, b)


def not_equal(a: Term, b: Term) -> Expr:
    return call("ne", a, b)


def is_nan(x: Expr) -> Expr:
    return not_equal(x, x)


def floor_divide(a: Expr, b: Expr) -> Expr:
    """Python's `//`; the `/` of integer expressions truncates."""
    if is_float(a.dtype):
        return call("floor", a / b)
    return select(_signs_differ(call("rem", a, b), b), a / b - 1, a / b)


def floor_modulo(a: Expr, b: Expr) -> Expr:
    """Python's `%`: the result takes the divisor's sign."""
    remainder = call("rem", a, b)
    return select(_signs_differ(remainder, b), remainder + b, remainder)


def _signs_differ(remainder: Expr, divisor: Expr) -> Expr:
    return not_equal(remainder, 0) & ((remainder < 0) ^ (divisor < 0))


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + call("exp", -x))


def gelu(x: Expr) -> Expr:
    return x * 0.5 * (1 + call("erf", x * math.sqrt(0.5)))
