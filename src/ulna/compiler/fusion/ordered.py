"""Running totals and scatters, as kernels that take some of their points strictly in order."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.compiler.fusion.affine import Affine
from ulna.compiler.fusion.kernels import Buffer, Kernel, Order, View, index, load_at, map_indices, size_value
from ulna.ir import ops, scalar
from ulna.ir.dims import Shape
from ulna.ir.graph import Source
from ulna.ir.scalar import Expr, functions


def cumulate_kernel(op: ops.Cumulate, target: View, term: Expr, sources: frozenset[Source]) -> Kernel:
    """Make a running total's kernel, in which each point reads back what the one before it stored."""
    rank, here = len(target.shape), index(target.address)
    step = index(Affine(0, tuple(int(axis == op.axis and size != 1) for axis, size in enumerate(target.shape))))
    before = here - functions.minimum(step, 1) * size_value(target.address.strides[op.axis], rank)
    total = scalar.select(step > 0, scalar.call(op.kind, load_at(target.buffer, before), term), term)
    return _in_order(op.kind, target.buffer, target.shape, [op.axis], here, total, sources)


def running_term(kernel: Kernel) -> Expr | None:
    """Return the term that a running total takes in at each point, or None for any other kernel."""
    order = kernel.order
    is_running = order and order.kind and order.rank and kernel.expr.op == "select" and kernel.shape[-1] != 1
    return kernel.expr.args[2] if is_running else None


def scatter_kernel(
    op: ops.Scatter,
    target: Buffer,
    shape: Shape,
    picks: Sequence[int],
    address: Expr,
    update: Expr,
    sources: frozenset[Source],
) -> Kernel:
    """Make a scatter's kernel. It runs over the updates, whose axes `picks` may name one place twice."""
    value = update if op.kind is None else scalar.call(op.kind, load_at(target, address), update)
    return _in_order(op.kind, target, shape, () if op.is_distinct else picks, address, value, sources)


def _in_order(
    kind: ops.Reduction | None,
    target: Buffer,
    shape: Shape,
    axes: Sequence[int],
    address: Expr,
    expr: Expr,
    sources: frozenset[Source],
) -> Kernel:
    order = [*(axis for axis in range(len(shape)) if axis not in axes), *axes]
    address, expr = (map_indices(each, lambda affine: affine.transposed(order)) for each in (address, expr))
    view = View(target, tuple(shape[axis] for axis in order), Affine(0, (0,) * len(shape)))
    return Kernel(view, expr, sources, order=Order(len(axes), address, kind))
