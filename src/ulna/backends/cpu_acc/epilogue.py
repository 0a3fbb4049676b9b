"""The work that follows a product, done on its sums before they reach memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ulna import scalar
from ulna.backends.cpu_acc import elements
from ulna.backends.cpu_acc.arithmetic import lowered
from ulna.backends.cpu_acc.assembler import Index, Value
from ulna.backends.cpu_acc.elements import Point
from ulna.backends.cpu_acc.frame import Frame
from ulna.fusion.kernels import Kernel, as_view, parts_of
from ulna.scalar.dtypes import Array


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


def split_bias(kernel: Kernel) -> tuple[Kernel, Array | None]:
    """Takes out of the expression a constant that is first added to each column, so that the sums can start from it."""
    users = [part for part in scalar.walk(kernel.expr) if any(arg.op == "product" for arg in part.args)]
    columns = kernel.shape[-1]
    if len(users) != 1 or users[0].op != "add" or not isinstance(columns, int):
        return kernel, None
    product, addend = sorted(users[0].args, key=lambda arg: arg.op != "product")
    view = as_view(addend, kernel.shape)
    bias: Array | None = None
    if addend.op == "literal":
        bias = np.full(columns, addend.value)
    elif view is not None and _are_zero(view.address.strides[:-1]):
        bias = replace(view, shape=(columns,), address=replace(view.address, strides=view.address.strides[-1:])).array
    if bias is None:
        return kernel, None
    return replace(kernel, expr=scalar.transform(kernel.expr, lambda part: product if part is users[0] else None)), bias


def _are_zero(strides: Sequence[object]) -> bool:
    return all(stride == 0 for stride in strides)
