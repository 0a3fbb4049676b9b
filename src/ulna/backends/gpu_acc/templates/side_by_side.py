"""The template that computes a few small, independent kernels in one launch. Each has a range of the items."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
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

_MOST_GROWTH, _MOST_ELEMENTS = 16, 2**19
"""A kernel with more times the elements of any scatter, or with more in all, gains more from vectors of its own."""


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


def launches(kernels: Sequence[Kernel]) -> Iterator[Sequence[Kernel]]:
    """Yield the kernels in an order in which they can run, those together that share a launch.

    They are the parallel scatters, such as a cache's updates, and elementwise kernels of about their size. Each waits
    for others until a kernel depends on it.
    """
    scatters = (each for each in kernels if each.order and _is_elementwise(each))
    most = min(_MOST_GROWTH * max(map(_elements, scatters), default=0), _MOST_ELEMENTS)
    waiting: list[Kernel] = []
    for kernel in kernels:
        if len(waiting) == _MOST_KERNELS or not _is_independent(kernel, waiting):
            yield waiting
            waiting = []
        if most and _is_elementwise(kernel) and _elements(kernel) <= most:
            waiting.append(kernel)
        else:
            yield [kernel]
    if waiting:
        yield waiting


def _elements(kernel: Kernel) -> int:
    return typical(dims.product(kernel.shape))


def _is_elementwise(kernel: Kernel) -> bool:
    is_parallel = kernel.order is None or kernel.order.rank == 0
    return is_parallel and bool(kernel.shape) and not (kernel.product or kernel.is_opaque or has_fold(kernel.expr))


def _is_independent(kernel: Kernel, others: Sequence[Kernel]) -> bool:
    return not any(kernel.target.buffer in each.reads or each.target.buffer in kernel.reads for each in others)
