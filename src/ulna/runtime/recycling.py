"""Reuses the memory of large results that have been dropped.

The system gives a new array its pages one fault at a time, which can take longer than a GPU took to compute it.
"""

from __future__ import annotations

import collections
import contextlib
import math
import weakref

import numpy as np

from ulna.ir.scalar.dtypes import UINT8, Array, DType

_LEAST_BYTES, _MOST_BYTES = 2**21, 2**27


class Recycler:
    """Allocates arrays for any number of threads. It keeps the memory of the last `count` that were dropped."""

    def __init__(self, count: int) -> None:
        self._idle: collections.deque[Array] = collections.deque(maxlen=count)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if not _LEAST_BYTES <= size <= _MOST_BYTES:
            return np.empty(shape, dtype)
        block = self._taken(size)
        # NumPy makes this the base of every later view, since its own base is no array.
        lease = np.frombuffer(block.data, UINT8)
        weakref.finalize(lease, _give_back, weakref.ref(self._idle), block).atexit = False
        return lease.view(dtype).reshape(shape)

    def _taken(self, size: int) -> Array:
        with contextlib.suppress(IndexError):  # another thread took the last
            for _ in range(len(self._idle)):
                if (block := self._idle.popleft()).size == size:
                    return block
                self._idle.append(block)
        return np.empty(size, UINT8)


def _give_back(idle: weakref.ref[collections.deque[Array]], block: Array) -> None:
    if (blocks := idle()) is not None:
        blocks.append(block)
