"""The template that computes a few small, independent kernels in one launch. Each has a range of the items."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from ulna.backends.gpu_acc.codegen import elements
from ulna.backends.gpu_acc.codegen.arithmetic import lowered
from ulna.backends.gpu_acc.codegen.elements import Point
from ulna.backends.gpu_acc.codegen.source import Index, KernelBuilder, Routine
from ulna.backends.gpu_acc.templates.schedules import BuildContext
from ulna.compiler.arena import typical
from ulna.compiler.fusion.kernels import Kernel, has_fold
from ulna.ir import dims
from ulna.ir.labels import joined

_MOST_KERNELS = 4

_MOST_GROWTH = 16
"""A kernel with so many times the elements of the scatter beside it is better off with a template of its own."""


@dataclass(frozen=True)
class SideBySide:
    """The schedule in which an item is one element of one of the kernels."""

    def routines(self, context: BuildContext, *kernels: Kernel) -> list[Routine]:
        code = KernelBuilder(context.limits, kernels[-1].target.buffer)
        code.written.update(each.target.buffer for each in kernels)
        ends = [0, *itertools.accumulate(dims.product(each.shape) for each in kernels)]
        item, _ = code.begin(ends[-1])
        for kernel, (start, stop) in zip(kernels, itertools.pairwise(ends), strict=True):
            with code.when(f"{item} >= {code.size(start)}", f"{item} < {code.size(stop)}"):
                _write_element(code, kernel, code.named(item - code.size(start)))
        routine = code.routine(joined(" + ", [each.label for each in kernels]), *kernels)
        step = replace(routine.step, bytes=sum(each.bytes for each in kernels))
        return [Routine(step, code, replace(routine.grid, items=ends[-1]))]

    def __repr__(self) -> str:
        return "side by side"


def _write_element(code: KernelBuilder, kernel: Kernel, number: Index) -> None:
    point = Point([code.named(each) for each in code.unravel(number, kernel.shape)])
    values = elements.evaluate(code, lowered(kernel.expr), point)
    if kernel.order is None:
        elements.store(code, values, kernel.target, point)
    else:
        (address,) = elements.evaluate(code, lowered(kernel.order.address), point)
        code.do(f"{code.argument(kernel.target.buffer)}[{address}] = {values[0]};")


def launches(kernels: Iterable[Kernel]) -> Iterator[Sequence[Kernel]]:
    """Yield the kernels in order, those together that can share a launch with a scatter, such as a cache's updates."""
    waiting: list[Kernel] = []
    for kernel in kernels:
        if not (_is_elementwise(kernel) and len(waiting) < _MOST_KERNELS and _is_independent(kernel, waiting)):
            yield from _together(waiting)
            waiting = []
        if _is_elementwise(kernel):
            waiting.append(kernel)
        else:
            yield [kernel]
    yield from _together(waiting)


def _together(kernels: Sequence[Kernel]) -> list[Sequence[Kernel]]:
    sizes = {each: typical(dims.product(each.shape)) for each in kernels if any(k.order for k in kernels)}
    most = _MOST_GROWTH * max((size for each, size in sizes.items() if each.order), default=0)
    small = [each for each, size in sizes.items() if size <= most]
    return [*([each] for each in kernels if each not in small), *([small] if small else [])]


def _is_elementwise(kernel: Kernel) -> bool:
    is_parallel = kernel.order is None or kernel.order.rank == 0
    return is_parallel and bool(kernel.shape) and not (kernel.product or kernel.is_opaque or has_fold(kernel.expr))


def _is_independent(kernel: Kernel, others: Sequence[Kernel]) -> bool:
    return not any(kernel.target.buffer in each.reads or each.target.buffer in kernel.reads for each in others)
