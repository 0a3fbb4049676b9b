"""The work that follows a product, done on its sums before they reach memory."""

from __future__ import annotations

from dataclasses import replace

from ulna import scalar
from ulna.backends.cpu_acc import elements
from ulna.backends.cpu_acc.arithmetic import lowered
from ulna.backends.cpu_acc.assembler import Index, Value
from ulna.backends.cpu_acc.elements import Point
from ulna.backends.cpu_acc.frame import Frame
from ulna.fusion.kernels import Kernel, parts_of


class Epilogue:
    """Sees the kernel's space as rows, numbered in order over all axes but the last, by columns."""

    def __init__(self, code: Frame, kernel: Kernel) -> None:
        self._code = code
        self._kernel = replace(kernel, expr=lowered(kernel.expr, code.isa)).coalesced(keep_last=True)
        self.size = sum(bool(part.args) for part in scalar.walk(self._kernel.expr))

    def finish(self, sums: Value, row: Index, column: Index) -> None:
        """Computes and stores the results for one vector of sums."""
        code, kernel = self._code, self._kernel
        point = Point([*code.unravel(row, kernel.shape[:-1]), column], sums.lanes)
        point.known.update(dict.fromkeys(parts_of(kernel.expr, "product"), sums))
        elements.store(code, elements.evaluate(code, kernel.expr, point), kernel.target, point)
