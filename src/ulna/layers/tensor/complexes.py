"""Complex numbers. Kernels can only move them, so arithmetic takes their bits apart into a pair of floats."""

from __future__ import annotations

import numpy as np

from ulna.errors import UnsupportedError
from ulna.ir import ops, scalar
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import FLOAT32, FLOAT64, UINT32, UINT64, DType
from ulna.ir.types import TensorType
from ulna.layers.builder import emit
from ulna.layers.tensor.elementwise import apply

COMPLEX64: DType = np.dtype(np.complex64)


def parts(x: Node) -> tuple[Node, Node]:
    """The real part and the imaginary one."""
    if x.dtype.kind != "c":
        raise UnsupportedError(f"only complex numbers are supported, not {x.dtype}")
    if x.dtype != COMPLEX64:  # no integer is wide enough for its bits
        result = TensorType(FLOAT64, x.shape)
        return emit(ops.Host("real", result), x), emit(ops.Host("imag", result), x)
    return apply(lambda z: _low_half(_bits(z)), x), apply(lambda z: _low_half(_bits(z) >> 32), x)


def from_parts(real: Node, imaginary: Node) -> Node:
    """Join float32 parts into complex64."""
    return apply(lambda re, im: scalar.bitcast(_bits(re) | (_bits(im) << 32), COMPLEX64), real, imaginary)


def _bits(x: Expr) -> Expr:
    return scalar.cast(scalar.bitcast(x, UINT32 if x.dtype == FLOAT32 else UINT64), UINT64)


def _low_half(bits: Expr) -> Expr:
    return scalar.bitcast(scalar.cast(bits, UINT32), FLOAT32)


def magnitude(x: Node) -> Node:
    return apply(_hypotenuse, *parts(x))


def _hypotenuse(a: Expr, b: Expr) -> Expr:
    """Return `sqrt(a * a + b * b)`.

    It squares only the ratio of the sides, which cannot overflow. Two zeros or infinities have none.
    """
    short, long = functions.minimum(abs(a), abs(b)), functions.maximum(abs(a), abs(b))
    ratio = scalar.select(short < long, short / long, 1)
    return long * scalar.call("sqrt", 1 + ratio * ratio)


def multiply(x: Node, y: Node) -> Node:
    if x.dtype != COMPLEX64 or y.dtype != COMPLEX64:
        raise UnsupportedError(f"a product of {x.dtype} and {y.dtype} is not supported")
    factors = *parts(x), *parts(y)
    return from_parts(
        apply(lambda a, b, c, d: a * c - b * d, *factors), apply(lambda a, b, c, d: a * d + b * c, *factors)
    )
