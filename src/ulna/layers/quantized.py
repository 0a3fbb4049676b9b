"""Between integers and the real numbers that they stand for."""

from __future__ import annotations

import numpy as np

from ulna.errors import ModelError, UnsupportedError
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.ir.types import Quantization
from ulna.layers.builder import emit, require_equal
from ulna.layers.elementwise import cast
from ulna.scalar.dtypes import FLOAT32, DType, integer_limits, is_float, is_integer


def quantize(x: Node, dtype: DType, quantization: Quantization) -> Node:
    if not (is_float(x.dtype) and is_integer(dtype) and dtype.itemsize <= 2):
        raise UnsupportedError(f"quantizing {x.dtype} to {dtype} is not supported")
    _check(x, dtype, quantization)
    return emit(ops.Quantize(dtype, quantization), cast(x, FLOAT32))


def dequantize(x: Node, quantization: Quantization) -> Node:
    """Gives float32."""
    if not is_integer(x.dtype):
        raise UnsupportedError(f"dequantizing {x.dtype} is not supported")
    _check(x, x.dtype, quantization)
    return emit(ops.Dequantize(quantization), x)


def _check(x: Node, dtype: DType, quantization: Quantization) -> None:
    low, high = integer_limits(dtype)
    zero_points = np.ravel(quantization.zero_point)
    if zero_points.min() < max(low, -(2**31)) or zero_points.max() > min(high, 2**31 - 1):
        raise ModelError(f"a zero point lies outside the range of {dtype}")
    if quantization.axis is not None:
        if not 0 <= quantization.axis < x.rank:
            raise ModelError(f"scales along axis {quantization.axis} do not suit a tensor of rank {x.rank}")
        require_equal(len(zero_points), x.shape[quantization.axis], "{} scales do not suit an axis of size {}")
