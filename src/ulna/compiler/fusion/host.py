"""The kernel of a Host node, for a backend that has a template for its operator."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ulna.compiler.fusion.kernels import Buffer, Kernel, View
from ulna.ir.dims import Dim
from ulna.ir.scalar.dtypes import UINT64, DType


@dataclass(frozen=True, eq=False)
class Counter(Buffer):
    """A word that is 0 when a workload is linked, and that all its runs then share."""

    dtype: DType = UINT64
    size: Dim = 1


@dataclass(frozen=True, kw_only=True)
class HostKernel(Kernel):
    """Fills its target as the operator of that name would. Each operand is a whole buffer."""

    name: str
    operands: tuple[View, ...]
    attributes: tuple[tuple[str, Any], ...] = ()
    counter: Counter | None = None
    """The state of a random operator."""

    is_opaque = True

    @property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys(each.buffer for each in self.operands))

    @property
    def operations(self) -> Dim:
        return sum(each.buffer.size for each in (*self.operands, self.target))

    @property
    def overhead(self) -> Dim:
        return 0

    @property
    def bytes(self) -> Dim:
        return sum(each.buffer.bytes for each in (*self.operands, self.target))

    def moved(self, buffers: Mapping[Buffer, Buffer]) -> HostKernel:
        operands = tuple(each.moved(buffers) for each in self.operands)
        return replace(self, target=self.target.moved(buffers), operands=operands)
