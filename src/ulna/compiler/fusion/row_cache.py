"""Finds costly work that a kernel does twice along each row: inside a fold, and again for the row's results."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ulna.compiler.fusion.affine import Affine
from ulna.compiler.fusion.kernels import Buffer, Kernel, View, index, is_fold, load, parts_of
from ulna.compiler.fusion.variation import is_scattered, varying_along_row
from ulna.ir import scalar
from ulna.ir.scalar import Expr, meaning


@dataclass(frozen=True)
class RowCache:
    """An expression that is stored in `row` at the start of each row, such as a softmax's powers."""

    row: View
    expr: Expr


def with_row_cache(kernel: Kernel) -> tuple[Kernel, RowCache | None]:
    """Return the kernel, reading from its row cache if it gains by one, and that cache."""
    varying, outside = varying_along_row(kernel.expr), set(scalar.walk(kernel.expr, stop=is_fold))
    for fold in parts_of(kernel.expr, "fold"):
        if fold in varying or not _covers_row(fold, kernel):
            continue
        for inside in reversed(list(scalar.walk(fold.args[0], stop=is_fold))):
            twin = scalar.transform(inside, _along_row, stop=is_fold)
            if twin is not inside and twin in outside and _is_costly(twin, varying):
                return _reading_from_cache(kernel, inside, twin)
    return kernel, None


def _covers_row(part: Expr, kernel: Kernel) -> bool:
    return is_fold(part) and part.data.extents == kernel.shape[-1:]


def _along_row(part: Expr) -> Expr | None:
    if part.op != "index" or not part.data.inner:
        return None
    return index(Affine(part.data.offset, (*part.data.strides[:-1], *part.data.inner)))


def _is_costly(expr: Expr, varying: set[Expr]) -> bool:
    parts = (part for part in scalar.walk(expr, stop=is_fold) if part in varying)
    return any(part.op in meaning.INEXACT or (part.op == "load" and is_scattered(part, varying)) for part in parts)


def _reading_from_cache(kernel: Kernel, inside: Expr, twin: Expr) -> tuple[Kernel, RowCache]:
    buffer, outer = Buffer(twin.dtype, kernel.shape[-1]), (0,) * (len(kernel.shape) - 1)
    row, counted = (View(buffer, kernel.shape, each) for each in (Affine(0, (*outer, 1)), Affine(0, (*outer, 0), (1,))))

    def rule(part: Expr) -> Expr | None:
        # A fold of another length may have the same body, and would run past the end of the cache.
        if _covers_row(part, kernel):
            body = scalar.transform(part.args[0], {inside: load(counted)}.get, stop=is_fold)
            return scalar.make("fold", part.dtype, [body], part.data)
        return load(row) if part is twin else None

    return replace(kernel, expr=scalar.transform(kernel.expr, rule)), RowCache(row, twin)
