"""The template for every kernel without a product: elementwise work, movement, gathers, pools and reductions.

The space is rows by columns, the columns being its last axis. A task is a range of rows, or, where there are too
few rows to go round, a range of columns of each.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ulna.backends.cpu_acc.codegen import elements
from ulna.backends.cpu_acc.codegen.arithmetic import lowered
from ulna.backends.cpu_acc.codegen.elements import Point
from ulna.backends.cpu_acc.codegen.frame import Frame, Routine, best_width
from ulna.backends.cpu_acc.codegen.non_temporal import NonTemporalWriter, may_bypass_cache
from ulna.backends.cpu_acc.templates.transposing import tiling_of, transposing_routine
from ulna.compiler.fusion.dense import dense_form
from ulna.compiler.fusion.kernels import Kernel, has_fold, map_indices, parts_of
from ulna.compiler.fusion.row_cache import with_row_cache
from ulna.compiler.fusion.variation import (
    fixed_along_row,
    is_scattered,
    shares_a_fold,
    varying_along_row,
    varying_with_counters,
)
from ulna.ir import dims, scalar
from ulna.ir.dims import Dim, Shape
from ulna.ir.scalar import Expr
from ulna.native.ir_builder import Index

_LONG_ROW = 64
"""Longer rows gain under a tenth from being merged."""

_LONGEST_NARROW = 4
_COLUMN_VECTORS = 6
"""Of a fold down the columns of a large tensor. Each pass over it costs about as much as a whole read."""

_HEAVY_PARTS = 40
"""An expression with more parts than this has independent work enough without four vectors side by side."""


def loop_routine(code: Frame, kernel: Kernel) -> Routine:
    kernel = kernel.coalesced()
    if tiling := tiling_of(kernel):
        return _either(
            code, tiling.shortfall, lambda: transposing_routine(code, tiling, _parts(code, [kernel])), kernel
        )
    if found := dense_form(kernel) if dims.bounds(kernel.shape[-1])[0] < _LONG_ROW else None:
        dense, misfit = found
        return _either(code, misfit, lambda: _strided_routine(code, dense), kernel)
    return _strided_routine(code, kernel)


def _either(code: Frame, misfit: Dim, write_usual: Callable[[], Routine], kernel: Kernel) -> Routine:
    """Write a faster form for the runs in which `misfit` is 0, and the kernel as it is for the others."""
    if misfit == 0:
        return write_usual()
    arms = code.either(code.compare("eq", code.size(misfit), 0))
    usual, other = (write_usual() if fits else _strided_routine(code, kernel) for fits in arms)
    return replace(usual, tasks=dims.if_zero(misfit, usual.tasks, other.tasks))


def _strided_routine(code: Frame, kernel: Kernel) -> Routine:
    kernel = _oriented(kernel, code.isa.lanes)
    if _is_narrow(kernel, code.isa.lanes):
        return _interleaving_routine(code, kernel)
    passes = _passes(code, kernel)
    last = passes[-1]
    writer = NonTemporalWriter(code, last) if may_bypass_cache(last) else None
    whole_rows = shares_a_fold(kernel.expr)
    tasks = _Tasks(code, last.shape, _width(last, code.isa.lanes), _parts(code, passes), whole_rows=whole_rows)
    _write_block(code, passes, tasks.rows, tasks.columns, writer)
    if writer:
        writer.finish()
    return Routine(last.label, code, tasks.count)


def write_rows(code: Frame, kernel: Kernel, first: Index, stop: Index, lead: int = 0) -> None:
    """Write whole rows, which may be empty, as part of another template's task.

    They fetch the target `lead` bytes ahead.
    """
    columns = code.size(kernel.shape[-1])
    with code.when(code.compare("sgt", columns, 0)):
        _write_block(code, _passes(code, kernel.coalesced(keep_last=True)), (first, stop), (0, columns), None, lead)


def loop_cycles(code: Frame, kernels: Sequence[Kernel]) -> Dim:
    return sum(each.operations + each.bytes // 4 for each in kernels) // code.isa.lanes


def _passes(code: Frame, kernel: Kernel) -> list[Kernel]:
    """What is done along each row in turn: filling the row cache, if there is one, and then the kernel's own work."""
    reader, cached = with_row_cache(kernel)
    passes = [replace(reader, expr=lowered(reader.expr, code.isa))]
    if cached is not None:
        code.keep_in_scratch(cached.row.buffer)
        passes.insert(0, replace(reader, target=cached.row, expr=lowered(cached.expr, code.isa)))
    return passes


def _write_block(
    code: Frame,
    passes: Sequence[Kernel],
    rows: tuple[Index, Index],
    columns: tuple[Index, Index],
    writer: NonTemporalWriter | None,
    lead: int = 0,
) -> None:
    shape = passes[-1].shape
    with code.loop(*rows) as row:
        line = Point([*code.unravel(row, shape[:-1]), 0])
        if writer:
            writer.start_row(row)
        for each in passes:
            for part in fixed_along_row(each.expr):
                elements.evaluate(code, part, line)
            for column, lanes in code.spans(*columns, shape[-1], _width(each, code.isa.lanes)):
                point = line.at(column, lanes)
                if lead:
                    target = each.target
                    code.fetch(
                        target.buffer, code.at(target.address, point) + lead // target.buffer.dtype.itemsize, lanes
                    )
                if writer:
                    writer.fetch_ahead(line, column, lanes)
                    writer.write(point)
                else:
                    elements.store(code, elements.evaluate(code, each.expr, point), each.target, point)


def _parts(code: Frame, passes: Sequence[Kernel]) -> Dim:
    return code.parts_for(loop_cycles(code, passes))


class _Tasks:
    """How many there are, and the ranges of rows and of columns that this one has."""

    def __init__(self, code: Frame, shape: Shape, width: int, parts: Dim, *, whole_rows: bool = False) -> None:
        rows, vectors = dims.product(shape[:-1]), dims.ceil_div(shape[-1], width)
        row_parts = dims.minimum(parts, rows)
        column_parts = 1 if whole_rows else dims.minimum(parts // dims.maximum(row_parts, 1), vectors)
        row_part, column_part = code.unravel_task(code.task, [row_parts, column_parts])
        first, last = code.share(column_part, column_parts, vectors)
        self.count = row_parts * column_parts
        self.rows = code.share(row_part, row_parts, rows)
        self.columns = first * width, code.minimum(last * width, code.size(shape[-1]))


def _is_narrow(kernel: Kernel, lanes: int) -> bool:
    """Whether its rows are like a picture's pixels: too short for a vector, and stored one after another."""
    if len(kernel.shape) < 2 or kernel.shape[-1] not in range(2, _LONGEST_NARROW + 1) or has_fold(kernel.expr):
        return False
    return kernel.target.address.strides[-2:] == (kernel.shape[-1], 1) and dims.bounds(kernel.shape[-2])[1] >= 4 * lanes


def _interleaving_routine(code: Frame, kernel: Kernel) -> Routine:
    """Write a kernel whose rows are too short for a vector.

    Lanes run down the columns, and the columns' vectors are woven together to be stored.
    """
    *outer, count, columns = kernel.shape
    assert isinstance(columns, int)
    order = [*range(len(outer)), len(outer) + 1, len(outer)]
    expr = map_indices(lowered(kernel.expr, code.isa), lambda affine: affine.transposed(order))
    tasks = _Tasks(code, (*outer, count), code.isa.lanes, _parts(code, [kernel]))
    with code.loop(*tasks.rows) as row:
        place = code.unravel(row, outer)
        for at, lanes in code.spans(*tasks.columns, count, code.isa.lanes):
            vectors = [elements.evaluate(code, expr, Point([*place, column, at], lanes)) for column in range(columns)]
            together = code.joined([code.splat(each, lanes) for each in vectors])
            woven = code.shuffle(
                together, [column * lanes + lane for lane in range(lanes) for column in range(columns)]
            )
            elements.store(code, woven, kernel.target, Point([*place, at, 0], woven.lanes))
    return Routine(kernel.label, code, tasks.count)


def _oriented(kernel: Kernel, lanes: int) -> Kernel:
    """Where a fold reads memory in order and the row does not, each element becomes a row, to free the lanes.

    A fold of dynamic length that gathers its terms is taken to be short, as a resize's filter is.
    """
    for fold in parts_of(kernel.expr, "fold"):
        counted = varying_with_counters(fold.args[0])
        is_gather = any(is_scattered(part, counted) for part in parts_of(fold, "load"))
        is_long = dims.bounds(fold.data.extents[-1])[1] >= lanes and (
            isinstance(fold.data.extents[-1], int) or not is_gather
        )
        for address in (part.args[0] for part in parts_of(fold, "load") if part.args[0].op == "index"):
            if is_long and address.data.inner[-1:] == (1,) and address.data.strides[-1] not in (0, 1):
                return kernel.reshaped((*kernel.shape, 1)) or kernel
    return kernel


def _width(kernel: Kernel, lanes: int) -> int:
    return vector_width(kernel.expr, kernel.shape[-1], lanes)


def vector_width(expr: Expr, count: Dim, lanes: int) -> int:
    """Choose how many elements of a row of `count` to compute at once."""
    varying = varying_along_row(expr)
    values = [part for part in scalar.walk(expr, stop=_is_load) if part in varying] or [expr]
    lanes = max(1, 4 * lanes // max(part.dtype.itemsize for part in values))
    if any(_is_piecemeal(part, varying) for part in filter(_is_load, values)):
        return best_width(count, min(lanes, 16), 1)
    if any(map(elements.remote_strided_loads, parts_of(expr, "fold"))) and len(values) <= _HEAVY_PARTS:
        return best_width(count, lanes, _COLUMN_VECTORS)
    return best_width(count, lanes, 2 if len(values) > _HEAVY_PARTS else 4)


def _is_load(expr: Expr) -> bool:
    return expr.op == "load"


def _is_piecemeal(expr: Expr, varying: set[Expr]) -> bool:
    """Whether a load fills its lanes one by one, so that wider vectors would only make more code."""
    address = [part for part in scalar.walk(expr.args[0]) if part in varying and part.op != "add"]
    return any(part.op != "index" or part.data.strides[-1] != 1 for part in address)
