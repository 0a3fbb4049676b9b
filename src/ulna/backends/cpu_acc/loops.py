"""The template for every kernel without a product: elementwise work, movement, gathers, pools and reductions.

The space is rows by columns, the columns being its last axis. A task is a range of rows, or, where there are too
few rows to go round, a range of columns of each.
"""

from __future__ import annotations

from dataclasses import replace

from ulna import dims, scalar
from ulna.backends.cpu_acc import elements
from ulna.backends.cpu_acc.arithmetic import lowered, storage_of
from ulna.backends.cpu_acc.elements import Point
from ulna.backends.cpu_acc.frame import Frame, Routine, best_width
from ulna.backends.cpu_acc.streaming import Stream, may_stream
from ulna.fusion.kernels import Kernel, Order, parts_of
from ulna.fusion.variation import fixed_along_row, shares_a_fold, varying_along_row
from ulna.scalar import Expr

_HEAVY_PARTS = 40
"""An expression with more parts than this has independent work enough without four vectors side by side."""


def loop_routine(code: Frame, kernel: Kernel) -> Routine:
    kernel = _oriented(replace(kernel, expr=lowered(kernel.expr, code.isa)).coalesced(), code.isa.lanes)
    *outer, count = kernel.shape
    rows, width = dims.product(outer), _width(kernel, code.isa.lanes)
    vectors = dims.ceil_div(count, width)
    parts = code.parts_for((kernel.operations + kernel.bytes // 4) // code.isa.lanes)
    row_parts = dims.minimum(parts, rows)
    column_parts = 1 if shares_a_fold(kernel.expr) else dims.minimum(parts // dims.maximum(row_parts, 1), vectors)

    row_part, column_part = code.unravel(code.task, [row_parts, column_parts])
    first, last = code.share(column_part, column_parts, vectors)
    start, stop = first * width, code.minimum(last * width, code.size(count))
    stream = Stream(code, kernel) if may_stream(kernel) else None
    with code.loop(*code.share(row_part, row_parts, rows)) as row:
        if stream:
            stream.start_row(row)
        line = Point([*code.unravel(row, outer), 0])
        for part in fixed_along_row(kernel.expr):
            elements.evaluate(code, part, line)
        for column, lanes in code.spans(start, stop, count, width):
            point = line.at(column, lanes)
            if stream:
                stream.fetch_ahead(line, column, lanes)
                stream.store(elements.evaluate(code, kernel.expr, point), point)
            else:
                elements.store(code, elements.evaluate(code, kernel.expr, point), kernel.target, point)
    if stream:
        stream.finish()

    return Routine(kernel.label, code, row_parts * column_parts)


def ordered_routine(code: Frame, kernel: Kernel, order: Order) -> Routine:
    """One element at a time. A task is a range of the points that do not depend on each other."""
    split = len(kernel.shape) - order.rank
    free, bound = kernel.shape[:split], kernel.shape[split:]
    expr, count = lowered(kernel.expr, code.isa), dims.product(free)
    parts = dims.minimum(code.parts_for(kernel.operations), count)
    with code.loop(*code.share(code.task, parts, count)) as item, code.loop(0, code.size(dims.product(bound))) as step:
        point = Point([*code.unravel(item, free), *code.unravel(step, bound)])
        value = code.convert("zext", elements.evaluate(code, expr, point), storage_of(expr.dtype))
        code.store(
            value, code.address(kernel.target.buffer), elements.evaluate(code, lowered(order.address, code.isa), point)
        )
    return Routine(kernel.label, code, parts)


def _oriented(kernel: Kernel, lanes: int) -> Kernel:
    """Where a fold reads memory in order and the row does not, each element becomes a row, to free the lanes."""
    for fold in parts_of(kernel.expr, "fold"):
        is_long = dims.bounds(fold.data.extents[-1])[1] >= lanes
        for address in (part.args[0] for part in parts_of(fold, "load") if part.args[0].op == "index"):
            if is_long and address.data.inner[-1:] == (1,) and address.data.strides[-1] not in (0, 1):
                return kernel.reshaped((*kernel.shape, 1)) or kernel
    return kernel


def _width(kernel: Kernel, lanes: int) -> int:
    varying = varying_along_row(kernel.expr)
    values = [part for part in scalar.walk(kernel.expr, stop=_is_load) if part in varying] or [kernel.expr]
    lanes = max(1, 4 * lanes // max(part.dtype.itemsize for part in values))
    if any(_is_piecemeal(part, varying) for part in filter(_is_load, values)):
        return best_width(kernel.shape[-1], min(lanes, 16), 1)
    return best_width(kernel.shape[-1], lanes, 2 if len(values) > _HEAVY_PARTS else 4)


def _is_load(expr: Expr) -> bool:
    return expr.op == "load"


def _is_piecemeal(expr: Expr, varying: set[Expr]) -> bool:
    """Whether a load fills its lanes one by one, so that wider vectors would only make more code."""
    address = [part for part in scalar.walk(expr.args[0]) if part in varying and part.op != "add"]
    return any(part.op != "index" or part.data.strides[-1] != 1 for part in address)
