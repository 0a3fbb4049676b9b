"""The templates for kernels without a product: elementwise work, movement, gathers, pools and reductions."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ulna import dims
from ulna.backends.gpu_acc import elements
from ulna.backends.gpu_acc.arithmetic import lowered
from ulna.backends.gpu_acc.device import Limits
from ulna.backends.gpu_acc.elements import Point
from ulna.backends.gpu_acc.schedules import Workshop
from ulna.backends.gpu_acc.source import Routine, Source
from ulna.dims import Dim
from ulna.fusion.kernels import Kernel, Order, parts_of
from ulna.fusion.variation import fixed_along_row, shares_a_fold, varying_along_row

_TERMS_PER_HELPER = 4
"""With fewer, the barriers would cost more than the helpers save."""

_SHORT_FOLD = 16
"""A fold this short is cheaper for each element of a row to repeat than to share."""


@dataclass(frozen=True)
class Loops:
    def routines(self, shop: Workshop, *kernels: Kernel) -> list[Routine]:
        (kernel,) = kernels
        code = Source(shop.limits, kernel.target.buffer)
        return [_loops(code, kernel) if kernel.order is None else _ordered(code, kernel, kernel.order)]


def schedules(kernel: Kernel, limits: Limits) -> list[Loops]:
    return [Loops()]


def _loops(code: Source, kernel: Kernel) -> Routine:
    kernel = replace(kernel, expr=lowered(kernel.expr)).coalesced()
    folds = list(parts_of(kernel.expr, "fold"))
    terms: Dim = 0
    for fold in folds:
        terms = dims.maximum(terms, dims.product(fold.data.extents))
    has_room = sum(fold.dtype.itemsize for fold in folds) * code.limits.largest_group <= code.limits.local_bytes // 2
    if dims.bounds(terms)[1] <= _SHORT_FOLD or not has_room:
        return _by_elements(code, kernel, 1)
    if not shares_a_fold(kernel.expr):
        return _by_elements(code, kernel, code.helpers_to_fill(dims.product(kernel.shape), terms // _TERMS_PER_HELPER))
    if varying_along_row(kernel.expr).isdisjoint(folds):
        return _by_rows(code, kernel, terms)
    return _by_elements(code, kernel, 1)


def _ordered(code: Source, kernel: Kernel, order: Order) -> Routine:
    """An item is all the points that depend on each other."""
    split = len(kernel.shape) - order.rank
    free, bound = kernel.shape[:split], kernel.shape[split:]
    item, _ = code.begin(dims.product(free), 1)
    with code.loop(0, code.size(dims.product(bound))) as step:
        point = Point([code.named(each) for each in (*code.unravel(item, free), *code.unravel(step, bound))])
        (address,), (value,) = (elements.evaluate(code, lowered(each), point) for each in (order.address, kernel.expr))
        code.do(f"{code.argument(kernel.target.buffer)}[{address}] = {value};")
    return code.routine(kernel.label, kernel)


def _by_elements(code: Source, kernel: Kernel, helpers: Dim) -> Routine:
    """An item is one element, or four side by side."""
    *outer, count = kernel.shape
    is_vector = helpers == 1 and elements.is_aligned(4, [count]) and kernel.expr.dtype.itemsize <= 8
    lanes = 4 if is_vector else 1
    shape = [*outer, count // lanes]
    item, may_store = code.begin(dims.product(shape), helpers, 8 if _reads_across(kernel) else 1)
    *row, column = (code.named(each) for each in code.unravel(item, shape))
    point = Point([*row, column * lanes], lanes)
    values = elements.evaluate(code, kernel.expr, point)
    with code.when(may_store, "" if code.helpers == 1 else f"{code.helper} == 0"):
        elements.store(code, values, kernel.target, point)
    return code.routine(kernel.label, kernel)


def _reads_across(kernel: Kernel) -> bool:
    """Whether neighbouring items read neighbouring memory, rather than the helpers of one item."""
    indices = (part.data for part in parts_of(kernel.expr, "index"))
    return not any(each.inner[-1:] == (1,) and each.strides[-1] != 1 for each in indices)


def _by_rows(code: Source, kernel: Kernel, terms: Dim) -> Routine:
    """An item is a row. Its helpers share the folds, and then the columns."""
    *outer, count = kernel.shape
    helpers = dims.clamp(dims.maximum(terms, count) // 2, 2, code.limits.largest_group)
    item, may_store = code.begin(dims.product(outer), helpers, width=1)
    row = [code.named(each) for each in code.unravel(item, outer)]
    line = Point([*row, 0])
    for part in fixed_along_row(kernel.expr):
        elements.evaluate(code, part, line)
    with code.when(may_store), code.loop(code.helper, code.size(count), code.helpers) as column:
        point = Point([*row, column], known=line.known.new_child())
        elements.store(code, elements.evaluate(code, kernel.expr, point), kernel.target, point)
    return code.routine(kernel.label, kernel)
