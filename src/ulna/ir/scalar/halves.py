"""Conversions of float16 and bfloat16 as work on their bits, for targets that lack the instructions."""

from __future__ import annotations

from ulna.ir.scalar.dtypes import FLOAT16, FLOAT32, FLOAT64, UINT16, UINT32, DType, bfloat16, is_bfloat16, is_half
from ulna.ir.scalar.expr import Expr, bitcast, cast, make, select
from ulna.ir.scalar.functions import is_nan, not_equal


def expand_cast(x: Expr, dtype: DType, *, has_float16: bool) -> Expr | None:
    """A cast to or from a half float, by way of float32.

    With `has_float16` that step is left to the target, as the operation `from_float16` or `to_float16`.
    """
    if not (is_half(x.dtype) or is_half(dtype)):
        return None
    if is_bfloat16(x.dtype):
        x = bitcast(cast(bitcast(x, UINT16), UINT32) << 16, FLOAT32)
    elif x.dtype == FLOAT16:
        x = make("from_float16", FLOAT32, [x]) if has_float16 else _from_float16(x)
    if not is_half(dtype):
        return cast(x, dtype)
    x = _rounded_to_odd(x) if x.dtype == FLOAT64 and dtype == FLOAT16 else cast(x, FLOAT32)
    if is_bfloat16(dtype):
        return _to_bfloat16(x)
    return make("to_float16", dtype, [x]) if has_float16 else _to_float16(x)


def _from_float16(x: Expr) -> Expr:
    bits = cast(bitcast(x, UINT16), UINT32)
    magnitude = bits & 0x7FFF
    rebased = (magnitude << 13) + (112 << 23)
    normal = select(magnitude < 0x7C00, rebased, rebased + (112 << 23))
    subnormal = bitcast(cast(magnitude, FLOAT32) * 2.0**-24, UINT32)
    return bitcast(select(magnitude < 0x400, subnormal, normal) | ((bits & 0x8000) << 16), FLOAT32)


def _to_float16(x: Expr) -> Expr:
    bits, size = bitcast(abs(x), UINT32), abs(x)
    normal = (bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
    subnormal = bitcast(size + 0.5, UINT32) - (126 << 23)  # beside 0.5, a float32 counts in float16's smallest steps
    finite = select(size < 2.0**-14, subnormal, select(size < 65520, normal, 0x7C00))
    sign = (bitcast(x, UINT32) >> 16) & 0x8000
    return bitcast(cast(select(is_nan(x), 0x7E00, finite) | sign, UINT16), FLOAT16)


def _to_bfloat16(x: Expr) -> Expr:
    bits = bitcast(x, UINT32)
    rounded = select(is_nan(x), bits | 0x400000, bits + 0x7FFF + ((bits >> 16) & 1))
    return bitcast(cast(rounded >> 16, UINT16), bfloat16())


def _rounded_to_odd(x: Expr) -> Expr:
    """float64 as float32 with a sticky last bit, so that rounding it again is the same as rounding once."""
    nearest = cast(x, FLOAT32)
    back, bits = cast(nearest, FLOAT64), bitcast(nearest, UINT32)
    truncated = select(abs(back) > abs(x), bits - 1, bits)
    return bitcast(select(not_equal(back, x), truncated | 1, bits), FLOAT32)
