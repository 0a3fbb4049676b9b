"""The work that follows a product, done on its sums before they reach memory."""

from __future__ import annotations

from dataclasses import replace

from ulna.backends.cpu_acc.codegen import elements
from ulna.backends.cpu_acc.codegen.arithmetic import lowered
from ulna.backends.cpu_acc.codegen.bfloats import bfloat_bits
from ulna.backends.cpu_acc.codegen.elements import Point
from ulna.backends.cpu_acc.codegen.frame import Frame, is_far
from ulna.compiler.fusion.kernels import Kernel, as_view, parts_of
from ulna.ir import scalar
from ulna.ir.scalar import Expr
from ulna.ir.scalar.dtypes import FLOAT32, is_bfloat16, is_float
from ulna.native.ir_builder import Index, Value

_JUMPS = frozenset(["floor", "ceil", "trunc", "rint", "rem", "quantize", "lt", "le", "eq", "ne"])
"""Operations whose result can change by a whole step when the last bit of an operand does. So can a float's cast."""


class Epilogue:
    """Sees the kernel's space as rows, numbered in order over all axes but the last, by columns."""

    def __init__(self, code: Frame, kernel: Kernel) -> None:
        self._code = code
        expr = kernel.expr
        self._rounds = bool(code.isa.bfloat_dot) and is_bfloat16(expr.dtype) and expr.op == "cast"
        expr = scalar.cast(expr.args[0], FLOAT32) if self._rounds else expr
        self.kernel = replace(kernel, expr=lowered(_without_divisions(expr), code.isa)).coalesced(keep_last=True)
        self.size = sum(bool(part.args) for part in scalar.walk(self.kernel.expr))

    def finish(self, sums: Value, row: Index, column: Index) -> None:
        """Computes and stores the results for one vector of sums."""
        code, kernel = self._code, self.kernel
        point = Point([*code.unravel(row, kernel.shape[:-1]), column], sums.lanes)
        point.known.update(dict.fromkeys(parts_of(kernel.expr, "product"), sums))
        results = elements.evaluate(code, kernel.expr, point)
        elements.store(code, bfloat_bits(code, results) if self._rounds else results, kernel.target, point)

    def prefetch(self, row: Index, column: Index, width: int) -> None:
        """Fetches what `finish` will read and write there, since a CPU does not foresee short pieces of many rows."""
        code, kernel = self._code, self.kernel
        loads = (as_view(each, kernel.shape) for each in parts_of(kernel.expr, "load"))
        for view in filter(None, [kernel.target, *loads]):
            *down, along = view.address.strides
            if len(down) == 1 and down != [0] and along == 1 and is_far(view.buffer):
                code.fetch(view.buffer, code.dot([row, column], view.address.strides, view.address.offset), width)


def _without_divisions(root: Expr) -> Expr:
    """Multiplies by the reciprocal of the constant that hard swish and GELU, as files spell them, divide by.

    Sums of whole numbers are exact, so any other division stays, as do all where something is rounded or compared.
    """
    if any(part.op in _JUMPS or (part.op == "cast" and is_float(part.args[0].dtype)) for part in scalar.walk(root)):
        return root

    def multiplied(x: Expr) -> Expr:
        is_plain = x.op == "div" and x.dtype == FLOAT32 and x.args[1].op == "literal" and 2**-8 < x.args[1].value < 2**8
        return x.args[0] * (1 / float(x.args[1].value)) if is_plain else x

    def rule(part: Expr) -> Expr | None:
        if part.op == "erf":
            return scalar.call("erf", multiplied(part.args[0]))
        # A sixth is rounded so little that every exact quotient stays exact, which is not so for most divisors.
        is_sixth = part.op == "div" and part.args[1].value == 6 and part.args[0].op == "mul"
        return multiplied(part) if is_sixth and any(arg.op == "min" for arg in part.args[0].args) else None

    return scalar.transform(root, rule)
