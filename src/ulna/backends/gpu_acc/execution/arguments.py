"""Sets the arguments of kernels by what they mean."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pyopencl as cl

from ulna.backends.gpu_acc.opencl.driver import ClKernel
from ulna.ir.checks import IndexCheck
from ulna.ir.dims import Formula, Sizes
from ulna.ir.scalar.dtypes import INT32, INT64


class Arguments:
    """The arguments of some kernels, by what they mean.

    Each meaning is a check, a size, or anything that names a buffer. A kernel keeps no buffer alive.
    """

    def __init__(self, kernels: Sequence[ClKernel], meanings: Iterable[Iterable[Hashable]]) -> None:
        self.uses: dict[Hashable, list[tuple[ClKernel, int]]] = {}
        for kernel, arguments in zip(kernels, meanings, strict=True):
            position = 0
            for meaning in arguments:
                self.uses.setdefault(meaning, []).append((kernel, position))
                position += 2 if isinstance(meaning, IndexCheck) else 1

    def set(self, meaning: Hashable, value: cl.Buffer | np.generic) -> None:
        for kernel, position in self.uses.get(meaning, ()):
            kernel.set_argument(position, value)

    def set_check(self, check: IndexCheck, status: cl.Buffer, place: int) -> None:
        for kernel, position in self.uses[check]:
            kernel.set_argument(position, status)
            kernel.set_argument(position + 1, INT32.type(place))

    def set_sizes(self, sizes: Sizes) -> None:
        for meaning in self.uses:
            if isinstance(meaning, Formula):
                self.set(meaning, INT64.type(sizes.as_int64(meaning)))
