"""Gathers a partition's weights as its kernels are written, so that none is held both as it came and as it is used."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from ulna.backends.cpu_acc.codegen.frame import Routine
from ulna.compiler.fusion.kernels import Buffer, Program
from ulna.ir.scalar.dtypes import UINT8, Array
from ulna.native import heap
from ulna.native.aligned import ALIGNMENT, aligned_zeros, is_whole_allocation

_BLOCK_BYTES = 16 << 20
"""Enough for most of a block to lie in huge pages, and little enough to fit where freed weights were."""


class Weights:
    """Copies of the constants that kernels read, in blocks and in the order of use, which suits prefetchers."""

    def __init__(self, program: Program) -> None:
        self.placed: dict[Buffer, Array] = {}
        """The bytes of each."""
        self._reads = [[each for each in kernel.reads if each.array is not None] for kernel in program.kernels]
        self._last_readers = {buffer: number for number, reads in enumerate(self._reads) for buffer in reads}
        originals = sum(buffer.array.nbytes + ALIGNMENT for buffer in self._last_readers if buffer.array is not None)
        self._block_bytes = min(2 * originals, _BLOCK_BYTES)  # packing may widen them
        self._room = np.empty(0, UINT8)

    def gathering(self, routines: Iterable[Routine]) -> Iterator[Routine]:
        """Pass on the routine of each kernel. The program's constants lose their elements once none needs them."""
        for number, (routine, reads) in enumerate(zip(routines, self._reads, strict=True)):
            for each in routine.code.arguments:
                if isinstance(each, Buffer) and each.array is not None and each not in self.placed:
                    _replace_elements(each, self._copied(each, each.array))
            for buffer in reads:
                if self._last_readers[buffer] == number and buffer not in self.placed:
                    _replace_elements(buffer, np.empty(0, buffer.dtype))
            yield routine

    def _copied(self, buffer: Buffer, array: Array) -> Array:
        if array.nbytes > _BLOCK_BYTES // 4 and is_whole_allocation(array):  # a copy would lie by itself too
            self.placed[buffer] = array.reshape(-1).view(UINT8)
            return array
        self.placed[buffer] = content = self._allocated(array.nbytes)
        copy = content.view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy

    def _allocated(self, size: int) -> Array:
        if size > self._room.size:
            if size > self._block_bytes // 4:
                return aligned_zeros(size)
            if self._block_bytes == _BLOCK_BYTES:  # the originals of the weights so far leave holes too small for it
                heap.trim()
            self._room = aligned_zeros(self._block_bytes)
        content, self._room = self._room[:size], self._room[size + -size % ALIGNMENT :]
        return content


def _replace_elements(buffer: Buffer, array: Array) -> None:
    object.__setattr__(buffer, "array", array)
