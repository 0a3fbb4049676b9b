"""Keeps the totals of a long float32 running total or scatter-add in 64 bits.

Their terms come one at a time, and each total lies in memory, so they cannot be taken in blocks as other sums are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ulna.compiler.fusion.affine import row_major
from ulna.compiler.fusion.kernels import Buffer, Kernel, Order, Program, View, index, load_at, size_value
from ulna.compiler.fusion.ordered import running_term
from ulna.ir import dims, scalar
from ulna.ir.dims import Dim
from ulna.ir.reference.totals import PLAIN_TERMS
from ulna.ir.scalar import Expr, bitcast, cast, select
from ulna.ir.scalar.dtypes import FLOAT32, FLOAT64, UINT32, UINT64, DType

_SPARSE = 8
"""A scatter into a tensor this many times the size of its updates converts only the places that it touches."""


@dataclass(frozen=True)
class _Format:
    """A type for totals: how a float32 becomes one, how one is rounded to float32, and how a float32 is added."""

    dtype: DType
    widen: Callable[[Expr], Expr]
    narrow: Callable[[Expr], Expr]
    add: Callable[[Expr, Expr], Expr]


def _pair(high: Expr, low: Expr) -> Expr:
    return cast(bitcast(high, UINT32), UINT64) | cast(bitcast(low, UINT32), UINT64) << 32


def _high(pair: Expr) -> Expr:
    return bitcast(cast(pair, UINT32), FLOAT32)


def _two_sum(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The sum and its exact rounding error, or 0 for that if the sum is not finite."""
    total = a + b
    error = select(abs(a) < abs(b), a - (total - b), b - (total - a))
    return total, select(abs(total) < math.inf, error, 0)


def _add_to_pair(pair: Expr, term: Expr) -> Expr:
    total, error = _two_sum(_high(pair), term)
    rest = error + _high(pair >> 32)
    return _pair(*_two_sum(total, select(scalar.call("eq", rest, 0), -0.0, rest)))  # which keeps the sign of a zero


_DOUBLES = _Format(FLOAT64, lambda x: cast(x, FLOAT64), lambda x: cast(x, FLOAT32), lambda a, b: a + cast(b, FLOAT64))
_PAIRS = _Format(UINT64, lambda x: cast(bitcast(x, UINT32), UINT64), _high, _add_to_pair)
"""Double-float arithmetic, of 48 bits, for a device without float64."""


def with_wide_totals(program: Program, *, has_float64: bool, carries_totals: bool = False) -> Program:
    kernels: list[Kernel] = []
    for kernel in program.kernels:
        is_carried = carries_totals and running_term(kernel) is not None
        kernels += [kernel] if is_carried else _widened(kernel, _DOUBLES if has_float64 else _PAIRS)
    return replace(program, kernels=tuple(kernels))


def running_step(kernel: Kernel, term: Expr) -> tuple[Expr, Expr]:
    """Return an operand that stands for a running total in a register, and the next total in terms of it."""
    assert kernel.order is not None and kernel.order.kind is not None
    total = scalar.operand(0, _DOUBLES.dtype if _may_be_long(kernel) else term.dtype)
    is_wide = total.dtype != term.dtype
    return total, _added(kernel, _DOUBLES, total, term) if is_wide else scalar.call(kernel.order.kind, total, term)


def _terms(kernel: Kernel) -> Dim:
    return dims.product(kernel.shape[len(kernel.shape) - kernel.order.rank :]) if kernel.order else 0


def _may_be_long(kernel: Kernel) -> bool:
    is_sum = kernel.order is not None and kernel.order.kind == "add" and kernel.target.buffer.dtype == FLOAT32
    return is_sum and dims.bounds(_terms(kernel))[1] > PLAIN_TERMS


def _added(kernel: Kernel, wide: _Format, before: Expr, term: Expr) -> Expr:
    total, terms = wide.add(before, term), _terms(kernel)
    if dims.bounds(terms)[0] > PLAIN_TERMS:
        return total
    # A short sum has the same bits whether its size is fixed or dynamic, and so the same as on CpuRef.
    return select(size_value(terms, len(kernel.shape)) > PLAIN_TERMS, total, wide.widen(wide.narrow(total)))


def _widened(kernel: Kernel, wide: _Format) -> Iterator[Kernel]:
    """The kernels that do the work of one."""
    order, target = kernel.order, kernel.target.buffer
    if order is None or not _may_be_long(kernel):
        yield kernel
        return
    totals = Buffer(wide.dtype, target.size)
    is_running = kernel.expr.op == "select"
    before, term = (kernel.expr.args[1] if is_running else kernel.expr).args
    total = _added(kernel, wide, load_at(totals, before.args[0]), term)
    if is_running:
        total = select(kernel.expr.args[0], total, wide.widen(term))
    else:
        yield _converting(kernel, order, target, totals, wide.widen)
    yield replace(kernel, target=replace(kernel.target, buffer=totals), expr=total)
    yield _converting(kernel, order, totals, target, wide.narrow)


def _converting(kernel: Kernel, order: Order, source: Buffer, target: Buffer, rule: Callable[[Expr], Expr]) -> Kernel:
    """Converts the elements that `kernel` writes, or all of them. It is ordered because it may write them again."""
    view = replace(kernel.target, buffer=target)
    if dims.bounds(dims.product(kernel.shape) * _SPARSE - target.size)[1] > 0:
        view = View(target, (target.size,), row_major((target.size,)))
        order = Order(0, index(view.address))
    return Kernel(view, rule(load_at(source, order.address)), kernel.sources, order=replace(order, kind=None))
