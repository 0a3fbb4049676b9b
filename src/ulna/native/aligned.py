"""Aligned memory for native code."""

from __future__ import annotations

import numpy as np

from ulna.ir.dims import LARGEST_SIZE
from ulna.ir.scalar.dtypes import UINT8, Array

ALIGNMENT = 128


def aligned_zeros(size: int) -> Array:
    """Allocate aligned bytes, whose pages the system provides only when they are first used."""
    if size > LARGEST_SIZE:
        raise MemoryError
    spare = np.zeros(size + ALIGNMENT, UINT8)
    start = -spare.ctypes.data % ALIGNMENT
    return spare[start : start + size]


def aligned_copy(content: Array) -> Array:
    copy = aligned_zeros(content.size)
    copy[:] = content
    return copy
