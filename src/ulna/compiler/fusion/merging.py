"""Joins a kernel to its only reader: elementwise work becomes a product's epilogue, and copies vanish."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from ulna.compiler.fusion.affine import Affine
from ulna.compiler.fusion.kernels import Buffer, Kernel, Program, View, as_view, has_fold, may_grow, parts_of, reshaped
from ulna.ir import dims, scalar

_LEAST_ROW = 16
"""A copy with shorter rows would leave lanes idle in the work that it takes in."""


def merge_kernels(program: Program) -> Program:
    return _with_merges(program, _merged)


def merge_into_copies(program: Program) -> Program:
    """Do elementwise work within the copy that feeds it, which saves a pass. It is for a backend that asks."""
    return _with_merges(program, _merged_into_copy)


def merge_into_scatters(program: Program) -> Program:
    """Compute a parallel scatter's updates within it, even those of another shape. It is for a backend that asks."""
    return _with_merges(program, _merged_into_scatter) if any(each.order for each in program.kernels) else program


def _with_merges(program: Program, merge: Callable[[Kernel, Kernel], Kernel | None]) -> Program:
    readers = Counter([*program.outputs, *(buffer for kernel in program.kernels for buffer in kernel.reads)])
    writers = Counter(kernel.target.buffer for kernel in program.kernels)
    kept: dict[int, Kernel] = {}
    sole_writer: dict[Buffer, int] = {}
    for position, kernel in enumerate(program.kernels):
        candidates = (sole_writer[each] for each in kernel.reads if each in sole_writer and readers[each] == 1)
        for earlier in [] if kernel.is_opaque else sorted(candidates, reverse=True):
            merged = merge(kept[earlier], kernel)
            if merged is not None:
                del kept[earlier]
                kernel = merged
                break
        kept[position] = kernel
        if writers[kernel.target.buffer] == 1 and kernel.target.is_whole and not kernel.is_opaque:
            sole_writer[kernel.target.buffer] = position
    return replace(program, kernels=tuple(_live(list(kept.values()), program)))


def _merged(writer: Kernel, reader: Kernel) -> Kernel | None:
    is_wanted = reader.expr.op == "load" or (writer.product is not None and may_grow(writer.expr))
    return _inlined(writer, reader) if is_wanted else None


def _merged_into_copy(writer: Kernel, reader: Kernel) -> Kernel | None:
    """Merge a reader into a copy, if their rows fit.

    A row of the copy may hold several of the reader's, as after a transposed convolution.
    """
    if not (writer.shape and reader.shape) or as_view(writer.expr, writer.shape) is None:
        return None
    several = dims.exact_quotient(writer.shape[-1], reader.shape[-1])
    split = writer if several is None else writer.reshaped((*writer.shape[:-1], several, reader.shape[-1]))
    return _inlined(split, reader) if split and dims.bounds(split.shape[-1])[0] >= _LEAST_ROW else None


def _merged_into_scatter(writer: Kernel, reader: Kernel) -> Kernel | None:
    order, updates = reader.order, writer.target.buffer
    if order is None or order.rank or writer.product or writer.order or has_fold(writer.expr):
        return None
    view, address = as_view(reader.expr, reader.shape), reshaped(order.address, reader.shape, writer.shape)
    if view is None or view.buffer is not updates or not view.is_whole or address is None:
        return None
    if any(part.data is updates for part in parts_of(address, "load")) or reader.target.buffer in writer.reads:
        return None
    target = View(reader.target.buffer, writer.shape, Affine(0, (0,) * len(writer.shape)))
    return Kernel(target, writer.expr, writer.sources | reader.sources, order=replace(order, address=address))


def _inlined(writer: Kernel, reader: Kernel) -> Kernel | None:
    if reader.product or reader.order or writer.order or has_fold(reader.expr):
        return None
    loads = [part for part in parts_of(reader.expr, "load") if part.data is writer.target.buffer]
    view = as_view(loads[0], reader.shape) if len(loads) == 1 else None
    aligned = reader.reshaped(writer.shape) if view is not None and view.is_whole else None
    if aligned is None:
        return None
    expr = scalar.transform(aligned.expr, lambda part: writer.expr if part.data is writer.target.buffer else None)
    return Kernel(aligned.target, expr, writer.sources | reader.sources, writer.product)


def _live(kernels: list[Kernel], program: Program) -> list[Kernel]:
    """Drop the kernels that nothing reads. A tensor can lose all its readers, when they turn out to be empty."""
    needed = set(program.outputs)
    live = []
    for kernel in reversed(kernels):
        if kernel.target.buffer in needed:
            live.append(kernel)
            needed.update(kernel.reads)
    return live[::-1]
