"""Keeps the totals of a long float32 running total or scatter-add in 64 bits.

Their terms come one at a time, and each total lies in memory, so they cannot be taken in blocks as other sums are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ulna.compiler.fusion.affine import row_major
from ulna.compiler.fusion.kernels import Buffer, Kernel, Order, Program, View, index, load_at, size_value
from ulna.ir import dims, scalar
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


def with_wide_totals(program: Program, *, has_float64: bool) -> Program:
    wide = _DOUBLES if has_float64 else _PAIRS
    return replace(program, kernels=tuple(each for kernel in program.kernels for each in _widened(kernel, wide)))


def _widened(kernel: Kernel, wide: _Format) -> Iterator[Kernel]:
    """The kernels that do the work of one."""
    order, target = kernel.order, kernel.target.buffer
    terms = dims.product(kernel.shape[len(kernel.shape) - order.rank :]) if order else 0
    if order is None or order.kind != "add" or target.dtype != FLOAT32 or dims.bounds(terms)[1] <= PLAIN_TERMS:
        yield kernel
        return
    totals = Buffer(wide.dtype, target.size)
    is_running = kernel.expr.op == "select"
    before, term = (kernel.expr.args[1] if is_running else kernel.expr).args
    total = wide.add(load_at(totals, before.args[0]), term)
    if dims.bounds(terms)[0] <= PLAIN_TERMS:
        # A short sum has the same bits whether its size is fixed or dynamic, and so the same as on CpuRef.
        total = select(size_value(terms, len(kernel.shape)) > PLAIN_TERMS, total, wide.widen(wide.narrow(total)))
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
