"""Discrete Fourier transforms of `[..., points, parts]`, where a point has a real part and maybe an imaginary one."""

from __future__ import annotations

import numpy as np

from ulna.errors import ModelError, UnsupportedError
from ulna.ir import dims, ops
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.reference import fourier
from ulna.ir.scalar.dtypes import FLOAT64
from ulna.ir.types import TensorType
from ulna.layers.builder import constant, emit, require_at_most, require_equal, size_scalar
from ulna.layers.nn.linear import matmul
from ulna.layers.tensor.elementwise import cast, reals
from ulna.layers.tensor.movement import pad, reshape

_LONGEST_PRODUCT = 512
"""Up to this constant length a transform is a matrix product, which every backend takes, with at most 4 MB of float32
weights. They grow with the square of the length."""


def transform(x: Node, length: Dim, *, is_inverse: bool = False, is_one_sided: bool = False) -> Node:
    """Transform a signal that is cut or zero-padded to `length`. A real one has half a spectrum if `is_one_sided`."""
    parts = x.shape[-1]
    if is_one_sided:
        parts = require_equal(parts, 2 if is_inverse else 1, "numbers have {} parts where this transform takes {}")
    if not isinstance(parts, int):
        raise UnsupportedError("the last axis, which tells real from complex, must have a constant size")
    if parts not in (1, 2):
        raise ModelError(f"a number cannot have {parts} parts")
    require_at_most(1, length, "the length of a transform must be at least {}, not {}")
    length = dims.maximum(length, 1)
    spectrum = length // 2 + 1 if is_one_sided else length
    taken, given = (spectrum, (length, 2 - is_one_sided)) if is_inverse else (length, (spectrum, 2))
    fitted = pad(reals(x), [0] * x.rank, [*[0] * (x.rank - 2), taken - x.shape[-2], 0])
    kind, front = {"is_inverse": is_inverse, "is_one_sided": is_one_sided}, x.shape[:-2]
    if isinstance(length, int) and isinstance(taken, int) and length <= _LONGEST_PRODUCT:
        # The transform is linear, so its matrix is what it makes of each unit impulse.
        impulses = np.eye(taken * parts, dtype=FLOAT64).reshape(-1, taken, parts)
        responses = fourier.transform(impulses, np.asarray(length), **kind)
        matrix = constant(responses.reshape(len(impulses), -1), fitted.dtype)
        result = reshape(matmul(reshape(fitted, (*front, len(impulses))), matrix), (*front, *given))
    else:
        result = emit(ops.Host("fft", TensorType(fitted.dtype, (*front, *given)), kind), fitted, size_scalar(length))
    return cast(result, x.dtype)
