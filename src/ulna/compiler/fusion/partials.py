"""Splits a long fold with few results, such as a global pool, into *partial* results that threads can share.

Their number is fixed, so a sum does not depend on how many threads there are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from ulna.compiler.arena import typical
from ulna.compiler.fusion.affine import Affine, row_major
from ulna.compiler.fusion.kernels import (
    Buffer,
    Fold,
    Kernel,
    Program,
    View,
    has_fold,
    index,
    load_at,
    map_indices,
    parts_of,
)
from ulna.compiler.fusion.variation import varying_along_row
from ulna.ir import dims, scalar
from ulna.ir.scalar import Expr

_COUNTS = (16, 32, 28, 14, 24, 12, 20, 15, 18, 10, 8, 9, 11, 13, 7)
"""Of partial results, best first. One must divide the fold's outermost extent."""

_MOST_RESULTS, _LEAST_TERMS = 512, 64 * 1024
"""With more results, threads can share those. With fewer terms in all, a second kernel costs more than it saves."""


def with_partial_folds(program: Program, is_worth: Callable[[Kernel, Fold], bool]) -> Program:
    return replace(program, kernels=tuple(each for kernel in program.kernels for each in _split(kernel, is_worth)))


def idles_threads(kernel: Kernel, fold: Fold) -> bool:
    """Tell whether a fold is long, and has too few results for a CPU's threads to share."""
    terms = typical(kernel.shape[-1] if kernel.shape else 1) * typical(dims.product(fold.extents))
    return terms >= _LEAST_TERMS and _has_few_results(kernel)


def _split(kernel: Kernel, is_worth: Callable[[Kernel, Fold], bool]) -> Iterator[Kernel]:
    is_plain = not (kernel.is_opaque or kernel.product or kernel.order)
    folds = [each for each in parts_of(kernel.expr, "fold") if is_worth(kernel, each.data)] if is_plain else []
    merged: dict[Expr, Expr] = {}
    if folds and kernel.shape[-1:] not in ((), (1,)):  # one that a row shares, as in a norm, is no longer than the row
        folds = [*filter(varying_along_row(kernel.expr).__contains__, folds)]
    for fold in folds:
        extents = fold.data.extents
        count = next((n for n in _COUNTS if dims.exact_quotient(extents[0], n) is not None), None)
        if count and not has_fold(fold.args[0]):
            partials, merged[fold] = _in_two_stages(kernel, fold, count)
            yield partials
    yield replace(kernel, expr=scalar.transform(kernel.expr, merged.get)) if merged else kernel


def _has_few_results(kernel: Kernel) -> bool:
    """Tell whether a kernel has one short row, or one for each of a batch of unknown size, which is likely to be 1."""
    size = dims.product(kernel.shape)
    least = dims.Sizes(dict.fromkeys(dims.symbols_of(size), 1))(size)
    return (
        least <= _MOST_RESULTS
        and least == (kernel.shape[-1] if kernel.shape else 1)
        and len(dims.symbols_of(size)) <= 1
    )


def _in_two_stages(kernel: Kernel, fold: Expr, count: int) -> tuple[Kernel, Expr]:
    """Return the kernel that stores a fold's partial results, and the fold that combines them."""
    outermost, *rest = fold.data.extents
    length, shape = outermost // count, (count, *kernel.shape)

    def within_a_part(affine: Affine) -> Affine:
        step, *others = affine.inner or (0,)
        return Affine(affine.offset, (step * length, *affine.strides)).with_inner([step * (length != 1), *others])

    body = map_indices(fold.args[0], within_a_part)
    view = View(Buffer(fold.dtype, dims.product(shape)), shape, row_major(shape))
    partials = Kernel(
        view, scalar.make("fold", fold.dtype, [body], Fold(fold.data.kind, (length, *rest))), kernel.sources
    )
    step, *strides = view.address.strides
    term = load_at(view.buffer, index(Affine(0, tuple(strides)).with_inner([step])))
    return partials, scalar.make("fold", fold.dtype, [term], Fold(fold.data.kind, (count,)))
