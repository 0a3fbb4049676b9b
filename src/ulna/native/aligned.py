"""Aligned memory for native code."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ulna.compiler.fusion.kernels import Buffer
from ulna.ir.dims import LARGEST_SIZE
from ulna.ir.scalar.dtypes import UINT8, Array

ALIGNMENT = 128


def aligned_zeros(size: int) -> Array:
    """Bytes, whose pages the system provides only when they are first used."""
    if size > LARGEST_SIZE:
        raise MemoryError
    spare = np.zeros(size + ALIGNMENT, UINT8)
    start = -spare.ctypes.data % ALIGNMENT
    return spare[start : start + size]


def aligned_copy(content: Array) -> Array:
    copy = aligned_zeros(content.size)
    copy[:] = content
    return copy


def gather_constants(buffers: Iterable[Buffer]) -> tuple[Array, dict[Buffer, int]]:
    """One block in the order of use, which suits prefetchers and huge pages, and each buffer's offset in it."""
    arrays = {buffer: buffer.array for buffer in buffers if buffer.array is not None}
    offsets, size = {}, 0
    for buffer, array in arrays.items():
        offsets[buffer] = size
        size += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
    block = aligned_zeros(size)
    while arrays:
        buffer, array = arrays.popitem()
        copy = block[offsets[buffer] :][: array.nbytes].view(array.dtype).reshape(array.shape)
        copy[...] = array
        # The elements are the same, and the old array is freed at once, so packed weights are never held twice.
        object.__setattr__(buffer, "array", copy)
    return block, offsets
