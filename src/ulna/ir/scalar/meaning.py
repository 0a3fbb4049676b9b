"""What each scalar operation means, said in NumPy. The code generators must agree with this table.

Every operation is total: integers wrap, division by zero gives zero, and casts from float saturate.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ulna.ir.scalar.dtypes import Array, DType, integer_limits, is_float, is_integer


def _divide(a: Array, b: Array) -> Any:
    """Divide. Integers round towards zero."""
    return (a - np.fmod(a, b)) // b if is_integer(a.dtype) else a / b


def _erf(x: Array) -> Any:
    return np.frompyfunc(math.erf, 1, 1)(x)


EXACT: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "abs": np.abs,
    "min": np.minimum,  # NaN wins
    "max": np.maximum,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,  # ties to even
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,  # a count beyond the width shifts every bit out
    "shr": np.right_shift,
    "select": np.where,
}
"""Operations that give the same bits on every device."""

INEXACT: dict[str, Callable[..., Any]] = {
    "div": _divide,
    "rem": np.fmod,  # takes the dividend's sign
    "muladd": lambda a, b, c: a * b + c,  # the one place where a device may skip a rounding
    "sqrt": np.sqrt,
    "pow": np.power,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "erf": _erf,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}
"""Operations whose last bits, on floats, may differ between devices."""

OPERATIONS = frozenset([*EXACT, *INEXACT, "cast", "bitcast", "quantize"])


def compute(op: str, dtype: DType, args: Sequence[Array], data: Any = None) -> Array:
    """Apply one operation to arrays that broadcast together."""
    with np.errstate(all="ignore"):
        if op == "cast":
            return _cast(args[0], dtype)
        if op == "bitcast":
            return args[0].view(dtype)
        if op == "quantize":
            zero_point, low, high = data
            rounded = np.rint(args[0]).astype(np.float64) + zero_point
            return np.asarray(np.fmin(np.fmax(rounded, low), high)).astype(dtype)  # NaN gives `low`
        return np.asarray((EXACT.get(op) or INEXACT[op])(*args), dtype)


def _cast(x: Array, dtype: DType) -> Array:
    if not (is_float(x.dtype) and is_integer(dtype)):
        return x.astype(dtype)
    low, high = integer_limits(dtype)
    wide = np.nan_to_num(x.astype(np.float64))
    inside = np.clip(wide, low, np.nextafter(float(high + 1), 0)).astype(dtype)
    return np.where(wide >= float(high + 1), dtype.type(high), inside)
