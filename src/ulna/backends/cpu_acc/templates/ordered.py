"""The templates for running totals and scatters, which take the points of their last axes one by one.

A task is a range of the points that do not depend on each other. Lanes run along the last such axis, if the target is
contiguous there.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ulna.backends.cpu_acc.codegen import elements
from ulna.backends.cpu_acc.codegen.arithmetic import literal, lowered, storage_of
from ulna.backends.cpu_acc.codegen.elements import Point
from ulna.backends.cpu_acc.codegen.frame import Frame, Routine, is_remote
from ulna.backends.cpu_acc.templates.loops import loop_cycles, loop_routine, vector_width
from ulna.compiler.fusion.kernels import Kernel, Order, View, as_view, load_at, map_indices, parts_of
from ulna.compiler.fusion.ordered import running_term
from ulna.compiler.fusion.variation import address_terms, fixed_along_row, is_scattered, varying_along_row
from ulna.compiler.fusion.wide_totals import running_step
from ulna.ir import dims, scalar
from ulna.ir.dims import Dim
from ulna.ir.reference.sums import identity
from ulna.ir.scalar import Expr
from ulna.native.ir_builder import Index

_LEAD_STEPS = 8
"""How remote down its columns a running total fetches."""


def ordered_routine(code: Frame, kernel: Kernel, order: Order) -> Routine:
    view = as_view(load_at(kernel.target.buffer, order.address), kernel.shape)
    if view is not None and (term := running_term(kernel)) is not None:
        return _running_routine(code, kernel, view, term)
    if view is not None and order.rank == 0 and kernel.target.buffer not in replace(kernel, order=None).reads:
        return loop_routine(code, replace(kernel, target=view, order=None))
    return _scatter_routine(code, kernel, order)


def _running_routine(code: Frame, kernel: Kernel, target: View, term: Expr) -> Routine:
    """Write a running total, which stays in registers from each step to the next."""
    assert kernel.order is not None and kernel.order.kind is not None
    total, step = running_step(kernel, term)
    is_float_sum = total.dtype.kind == "f" and kernel.order.kind == "add"  # which must keep a first term of -0.0
    start = literal(
        code, scalar.literal(-0.0 if is_float_sum else identity(kernel.order.kind, total.dtype), total.dtype)
    )
    *free, steps = kernel.shape
    along = next((axis for axis in range(len(free)) if target.address.strides[axis] == 1), None)
    outer = [axis for axis in range(len(free)) if axis != along]
    columns = 1 if along is None else free[along]
    axes = [*outer, len(free), *([] if along is None else [along])]
    step = map_indices(lowered(step, code.isa), lambda affine: affine.transposed(axes))
    target = View(target.buffer, tuple(kernel.shape[axis] for axis in axes), target.address.transposed(axes))
    width = 1 if along is None else 4 * code.isa.lanes
    grid = [*target.shape[: len(outer)], dims.ceil_div(columns, width)]
    remote = [
        view for part in parts_of(step, "load") if (view := as_view(part, target.shape)) and is_remote(view.buffer)
    ]
    parts = dims.minimum(code.parts_for(kernel.operations // min(width, code.isa.lanes)), dims.product(grid))
    with code.loop(*code.share(code.task, parts, dims.product(grid))) as item:
        *place, block = code.unravel(item, grid)
        stop = code.minimum((block + 1) * width, code.size(columns))
        for column, lanes in code.spans(block * width, stop, columns, width):
            totals = [code.splat(start, lanes)]
            with code.loop(0, code.size(steps), carry=totals) as at:
                point = Point([*place, at, column][: len(axes)], lanes)
                for view in [] if along is None else remote:
                    lead = code.size(_LEAD_STEPS * view.address.strides[-2])
                    code.fetch(view.buffer, code.at(view.address, point) + lead, lanes)
                point.known[total] = totals[0]
                totals[0] = elements.evaluate(code, step, point)
                elements.store(code, elements.evaluate(code, scalar.cast(step, term.dtype), point), target, point)
    return Routine(kernel.label, code, parts)


def _scatter_routine(code: Frame, kernel: Kernel, order: Order) -> Routine:
    """Write a scatter, by vectors if it updates whole runs along the last of the axes that have no order."""
    split, rank = len(kernel.shape) - order.rank, len(kernel.shape)
    free, bound, columns = kernel.shape[:split], kernel.shape[split:], None
    expr, address = lowered(kernel.expr, code.isa), lowered(order.address, code.isa)
    if split:
        axes = [*range(split - 1), *range(split, rank), split - 1]
        by_rows = [map_indices(each, lambda affine: affine.transposed(axes)) for each in (expr, address)]
        if _is_contiguous(load_at(kernel.target.buffer, by_rows[1])):
            (expr, address), free, columns = by_rows, free[:-1], free[-1]
    count, target = dims.product(free), code.address(kernel.target.buffer)
    parts = dims.minimum(code.parts_for(kernel.operations if columns is None else loop_cycles(code, [kernel])), count)
    with code.loop(*code.share(code.task, parts, count)) as item, code.loop(0, code.size(dims.product(bound))) as step:
        line = Point([*code.unravel(item, free), *code.unravel(step, bound), 0][:rank])
        start = elements.evaluate(code, address, replace(line, known=line.known.new_child()))
        if columns is None:
            code.store(code.convert("zext", elements.evaluate(code, expr, line), storage_of(expr.dtype)), target, start)
        else:
            for part in fixed_along_row(expr):
                elements.evaluate(code, part, line)
            for column, lanes in _exact_spans(code, columns, vector_width(expr, columns, code.isa.lanes)):
                value = code.splat(elements.evaluate(code, expr, line.at(column, lanes)), lanes)
                code.store(code.convert("zext", value, storage_of(expr.dtype)), target, start + column)
    return Routine(kernel.label, code, parts)


def _is_contiguous(place: Expr) -> bool:
    strides = (term.data.strides[-1] for term in address_terms(place) if term.op == "index")
    return bool(sum(strides) == 1) and not is_scattered(place, varying_along_row(place))


def _exact_spans(code: Frame, count: Dim, width: int) -> Iterator[tuple[Index, int]]:
    """Cover a row with ever narrower vectors. None slides back, since an update must not be made twice."""
    done: Dim = 0
    for lanes in [width, count % width] if isinstance(count, int) else sorted({width, min(width, 4), 1}, reverse=True):
        end = done + (count - done) // max(lanes, 1) * lanes
        if end != done:
            with code.loop(code.size(done), code.size(end), lanes) as at:
                yield at, lanes
        done = end
