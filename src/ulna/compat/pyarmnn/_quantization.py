"""Quantizing one number, in float32 as Arm NN does."""

from __future__ import annotations

import math

import numpy as np

from ulna.compat.pyarmnn._errors import ArgumentValueError, integer
from ulna.compat.pyarmnn._types import single
from ulna.ir.scalar.dtypes import integer_limits

_DTYPE_NAMES = ("uint8", "int8", "int16", "int32")


def quantize(value: float, scale: float, offset: int, target_dtype: str) -> int:
    """`value / scale + offset`, saturated. A tie rounds away from zero, where a layer would round it to even."""
    low, high = _limits_of(target_dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        steps = float(single(float(value), "a value") / _checked_scale(scale))
    if math.isnan(steps):
        raise ArgumentValueError(f"{value} cannot be quantized with scale {scale}")
    rounded = np.float32(math.copysign(np.floor(abs(steps) + 0.5), steps))
    return int(min(max(float(rounded + np.float32(integer(offset, "an offset"))), low), high))


def dequantize(value: int, scale: float, offset: int, from_dtype: str) -> float:
    """`(value - offset) * scale`."""
    low, high = _limits_of(from_dtype)
    if not low <= value <= high:
        raise ArgumentValueError(f"{from_dtype} holds values from {low} to {high}, not {value}")
    with np.errstate(over="ignore"):
        return float(np.float32(int(value) - integer(offset, "an offset")) * _checked_scale(scale))


def _limits_of(name: str) -> tuple[int, int]:
    if not isinstance(name, str) or name not in _DTYPE_NAMES:
        raise ArgumentValueError(f"the type must be one of {', '.join(map(repr, _DTYPE_NAMES))}, not {name!r}")
    return integer_limits(np.dtype(name))


def _checked_scale(scale: float) -> np.float32:
    number = single(scale, "a scale")
    if number == 0:
        raise ArgumentValueError("the scale is 0, as it is for a tensor that is not quantized")
    return number
