"""The type in which a sum is taken. NumPy's own sums are pairwise only along a contiguous axis."""

from __future__ import annotations

import numpy as np

from ulna.ir import ops
from ulna.ir.scalar.dtypes import FLOAT32, FLOAT64, DType

PLAIN_TERMS = 64
"""A sum of up to so many terms may be taken one by one in their own type, on any backend."""

PLAIN_PRODUCTS = 4096
"""The same for the sums of a matrix product or convolution, so that those of ordinary layers lose no speed."""

PRODUCT_BLOCK = 128
"""The terms in each block of a longer one, which keeps even a sum of equal terms within about 4e-6."""

_WIDER: dict[DType, DType] = {FLOAT32: FLOAT64, FLOAT64: np.dtype(np.longdouble)}


def total_type(kind: ops.Reduction | None, dtype: DType, terms: int) -> DType:
    """A wider type for a long sum of floats, and otherwise `dtype`."""
    return _WIDER.get(dtype, dtype) if kind == "add" and terms > PLAIN_TERMS else dtype
