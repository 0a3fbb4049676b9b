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


def is_whole_allocation(array: Array) -> bool:
    """Tell whether an array is all that one call of `aligned_zeros` gave, in order, by whatever views."""
    owner: object = array
    while (below := owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)) is not None:
        owner = below
    is_whole = isinstance(owner, np.ndarray) and (owner.dtype, owner.shape) == (UINT8, (array.nbytes + ALIGNMENT,))
    return is_whole and array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0


def aligned_copy(content: Array) -> Array:
    copy = aligned_zeros(content.size)
    copy[:] = content
    return copy
