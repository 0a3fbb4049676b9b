"""Joins neighbouring kernels that fill parts of one buffer, such as those of a concatenation.

A backend can then take a band of the buffer through all of them while it is in cache.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ulna.compiler.fusion.affine import row_major
from ulna.compiler.fusion.kernels import Buffer, Kernel, Program, View
from ulna.ir.dims import Dim
from ulna.ir.labels import Label, joined

_MOST_PARTS = 32
"""A fused concat is compiled as one function, in a time that grows faster than its length."""


@dataclass(frozen=True)
class FusedConcat(Kernel):
    """Stands in a program for its `parts`, which may run in any order. Its target is all of their buffer."""

    parts: tuple[Kernel, ...] = field(kw_only=True)

    @property
    def label(self) -> Label:
        return joined(" + ", (part.label for part in self.parts))

    @property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys(buffer for part in self.parts for buffer in part.reads))

    @property
    def operations(self) -> Dim:
        return sum(part.operations for part in self.parts)

    @property
    def overhead(self) -> Dim:
        return sum(part.overhead for part in self.parts)

    @property
    def bytes(self) -> Dim:
        return sum(part.bytes for part in self.parts)


def with_fused_concats(program: Program, is_wanted: Callable[[Kernel], bool]) -> Program:
    """Fuse the neighbouring kernels that fill one buffer.

    `is_wanted` must refuse ordered kernels, which depend on what is in their target.
    """
    kernels: list[Kernel] = []
    for _, neighbours in itertools.groupby(program.kernels, key=lambda kernel: kernel.target.buffer):
        writers = list(neighbours)
        for may_join, group in itertools.groupby(writers, key=lambda kernel: len(writers) > 1 and is_wanted(kernel)):
            parts = list(group)
            size = _MOST_PARTS if may_join else 1
            kernels += (_joined(parts[start : start + size]) for start in range(0, len(parts), size))
    return replace(program, kernels=tuple(kernels))


def _joined(parts: Sequence[Kernel]) -> Kernel:
    if len(parts) == 1:
        return parts[0]
    first, buffer = parts[0], parts[0].target.buffer
    whole = View(buffer, (buffer.size,), row_major((buffer.size,)))
    return FusedConcat(whole, first.expr, first.sources.union(*(part.sources for part in parts)), parts=tuple(parts))
