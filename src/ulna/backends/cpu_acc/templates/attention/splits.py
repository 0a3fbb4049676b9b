"""Attention for a few queries, as in decoding, where the time goes in reading the cache once.

The keys are *split* into fixed ranges, so that all threads have work and the result does not depend on their number.
A first kernel takes each split through all the heads that share it. It leaves for each head a *partial* result: the
sums of weighted values, the peak and the total. The attention kernel itself then merges those.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ulna.backends.cpu_acc.codegen import vectors
from ulna.backends.cpu_acc.codegen.elements import Point
from ulna.backends.cpu_acc.codegen.frame import CACHE_LINE, Frame, Routine
from ulna.backends.cpu_acc.codegen.summation import summing
from ulna.backends.cpu_acc.templates.attention.scores import FEW_QUERIES, LOWEST, Scores
from ulna.backends.cpu_acc.templates.attention.tasks import write_bands
from ulna.compiler.fusion.affine import row_major
from ulna.compiler.fusion.kernels import Buffer, Kernel, Program, View
from ulna.compiler.fusion.online_attention import AttentionKernel
from ulna.compiler.fusion.summation import FOLDS
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.ir.labels import label
from ulna.ir.scalar.dtypes import FLOAT32
from ulna.native.ir_builder import Index, Value

_SPLIT = 64
"""Keys. With heads of 64 features, they fill half of a small first-level cache."""

_SUM_VECTORS = 8
"""Independent sums, to hide the latency of a multiply-add."""

_CYCLES_A_MERGE = 40


@dataclass(frozen=True)
class Splits(AttentionKernel):
    """Fills its target with partial results, `[batch, heads, queries, splits, features + 2]`, if queries are few."""

    @property
    def operations(self) -> Dim:
        return _is_few(self) * super().operations

    @property
    def bytes(self) -> Dim:
        return _is_few(self) * super().bytes


@dataclass(frozen=True)
class Merge(AttentionKernel):
    """Merges the partial results if the queries are few, and otherwise does all the work."""

    partials: View = field(kw_only=True)

    @property
    def reads(self) -> list[Buffer]:
        return [*super().reads, self.partials.buffer]

    @property
    def operations(self) -> Dim:
        return (1 - _is_few(self)) * super().operations + self.partials.buffer.size

    @property
    def bytes(self) -> Dim:
        return (1 - _is_few(self)) * super().bytes + self.partials.buffer.bytes


def _is_few(kernel: AttentionKernel) -> Dim:
    return dims.clamp(FEW_QUERIES + 1 - kernel.queries.shape[2], 0, 1)


def with_splits(program: Program) -> Program:
    return replace(program, kernels=tuple(each for kernel in program.kernels for each in _split(kernel)))


def _split(kernel: Kernel) -> Iterator[Kernel]:
    if not isinstance(kernel, AttentionKernel) or _is_few(kernel) == 0:
        yield kernel
        return
    batch, heads, steps, count = kernel.space
    shape = batch, heads, _is_few(kernel) * steps, dims.ceil_div(count, _SPLIT), kernel.values.shape[3] + 2
    partials = View(Buffer(FLOAT32, dims.product(shape)), shape, row_major(shape))
    yield replace(Splits(**vars(kernel)), target=partials)
    yield Merge(**vars(kernel), partials=partials)


def attention_routine(code: Frame, kernel: AttentionKernel) -> Routine:
    scores = Scores(code, kernel)
    if isinstance(kernel, Splits):
        return Routine(label("attention in splits {}", scores.sizes), code, _write_splits(scores))
    tasks: Dim = 0
    for is_few in code.cases(scores.steps, FEW_QUERIES):
        if is_few:
            assert isinstance(kernel, Merge)
            tasks += _is_few(kernel) * _write_merge(scores, kernel.partials)
        else:
            tasks += (1 - _is_few(kernel)) * write_bands(code, kernel)
    return Routine(label("attention {}", scores.sizes), code, tasks)


def _write_splits(scores: Scores) -> Dim:
    code, kernel = scores.code, scores.kernel
    grid = [scores.batch, kernel.keys.shape[1], kernel.target.shape[3]]
    items = dims.product(grid)
    cycles = items * (_SPLIT * (scores.depth + scores.width)) * dims.maximum(scores.steps, 2)
    parts = dims.minimum(code.parts_for(cycles), items)
    with code.loop(*code.share(code.task, parts, items)) as item, code.loop(0, code.size(scores.steps)) as step:
        _Split(scores, *code.unravel(item, grid), step=step).write()
    return parts


class _Split:
    """One split of the keys, for one query of each head in a group."""

    def __init__(self, scores: Scores, batch: Index, group: Index, number: Index, *, step: Index) -> None:
        self._code, self._scores, self._kernel, self._lanes = scores.code, scores, scores.kernel, scores.code.isa.lanes
        self._batch, self._group, self._number, self._step = batch, group, number, step
        self._weights = scores.code.scratch(4 * scores.group * _SPLIT)

    def write(self) -> None:
        # Each pass is over all the heads, so that the keys, and then the values, come from memory once.
        for each in (self._score, self._mix):
            with self._code.loop(0, self._scores.group) as member:
                head, start = self._group * self._scores.group + member, self._number * _SPLIT
                ends = self._scores.seen([self._kernel.first, self._kernel.stop], self._point(head, 0, 1))
                first, stop = self._code.maximum(ends[0], start), self._code.minimum(ends[1], start + _SPLIT)
                each(member, head, first, self._code.maximum(stop - first, 0))

    def _point(self, head: Index, key: Index, lanes: int) -> Point:
        return Point([self._batch, head, self._step, key], lanes)

    def _partial(self, head: Index) -> Value:
        return self._scores.row(self._kernel.target, self._batch, head, self._step, self._number)

    def _score(self, member: Index, head: Index, first: Index, count: Index) -> None:
        """Leave a head's weights in the scratch, and its peak and total in its partial result."""
        code, scores, lanes = self._code, self._scores, self._lanes
        weights = code.offset(self._weights, "float", member * _SPLIT)
        code.store(code.constant(-math.inf, "float", _SPLIT), weights)
        query, whole = scores.row(self._kernel.queries, self._batch, head, self._step), count - count % lanes
        for start, stop, width in ((0, whole, lanes), (whole, count, 1)):
            with code.loop(start, stop, width) as at:
                if width > 1:
                    self._fetch(self._kernel.values, first, at, width, member)
                dots = self._dots(query, scores.row(self._kernel.keys, self._batch, self._group, first + at), width)
                code.store(scores.evaluate(self._kernel.expr, self._point(head, first + at, width), dots), weights, at)
        peaks = [code.constant(LOWEST, "float", lanes)]
        with code.loop(0, count, lanes, carry=peaks) as at:
            peaks[0] = scores.higher(peaks[0], code.load(weights, "float", at, lanes))
        peak, unit = vectors.combined_lanes(code, scores.higher, peaks[0]), scores.unit()
        totals = [code.constant(0, "float", lanes)]
        with code.loop(0, count, lanes, carry=totals) as at:
            weight = code.binary("fmul", scores.power(code.load(weights, "float", at, lanes), peak), unit)
            code.store(weight, weights, at)
            totals[0] = code.binary("fadd", totals[0], weight)
        total = vectors.combined_lanes(code, functools.partial(code.binary, "fadd"), totals[0])
        code.store(code.from_lanes([peak, total]), self._partial(head), scores.width)

    def _dots(self, query: Value, key: Value, count: int) -> Value:
        """Multiply a query by so many keys: a vector of them, or one."""
        code, lanes, depth, view = self._code, self._lanes, self._scores.depth, self._kernel.keys
        keys = [
            code.offset(key, "i8", i * code.size(view.address.strides[2] * view.buffer.dtype.itemsize))
            for i in range(count)
        ]
        zeros = code.constant(0, "float", lanes)
        sums = [zeros] * count

        def filled(x: Value) -> Value:
            rest = lanes - x.lanes
            return code.shuffle(code.resized(x, lanes), [*range(x.lanes), *[lanes] * rest], zeros) if rest else x

        def add(at: Index, size: int) -> None:
            x = filled(self._scores.load(self._kernel.queries, query, at, size))
            for i, row in enumerate(keys):
                sums[i] = code.intrinsic("fmuladd", x, filled(self._scores.load(view, row, at, size)), sums[i])

        whole = depth - depth % lanes
        with code.loop(0, whole, lanes, carry=sums) as at:
            add(at, lanes)
        if whole < depth:
            add(whole, depth - whole)
        plus = functools.partial(code.binary, "fadd")
        return vectors.each_combined(code, plus, sums) if count > 1 else vectors.combined_lanes(code, plus, sums[0])

    def _mix(self, member: Index, head: Index, first: Index, count: Index) -> None:
        code, scores = self._code, self._scores
        size = min(scores.width, _SUM_VECTORS * self._lanes)
        lanes = min(self._lanes, size)
        places = [min(at, size - lanes) for at in range(0, size, lanes)]
        for feature, _ in code.spans(0, scores.width, scores.width, size):
            sums = [code.constant(0, "float", lanes)] * len(places)
            with code.loop(0, count, carry=sums) as at:
                self._fetch(self._kernel.keys, first + _SPLIT, at, 1, member)
                weight = code.load(self._weights, "float", member * _SPLIT + at)
                row = scores.row(self._kernel.values, self._batch, self._group, first + at)
                for i, place in enumerate(places):
                    value = scores.load(self._kernel.values, row, feature + place, lanes)
                    sums[i] = code.intrinsic("fmuladd", weight, value, sums[i])
            for place, each in zip(places, sums, strict=True):
                code.store(each, self._partial(head), feature + place)

    def _fetch(self, view: View, first: Index, at: Index, rows: int, member: Index) -> None:
        """Prefetch a split for the next pass. Each head takes its share, a little for every key that it meets."""
        code, features = self._code, view.shape[3]
        if not isinstance(features, int) or dims.bounds(view.address.strides[2])[1] != features:
            return
        share = -(-view.buffer.dtype.itemsize * features // self._scores.group)
        start = code.offset(
            self._scores.row(view, self._batch, self._group, first), "i8", (member * _SPLIT + at) * share
        )
        for line in range(0, rows * share, CACHE_LINE):
            code.prefetch(code.offset(start, "i8", line))


def _write_merge(scores: Scores, partials: View) -> Dim:
    code, kernel, width = scores.code, scores.kernel, scores.width
    grid, splits = [scores.batch, scores.heads, scores.steps], partials.shape[3]
    items = dims.product(grid)
    parts = dims.minimum(code.parts_for(items * splits * _CYCLES_A_MERGE), items)
    size = min(width, _SUM_VECTORS * code.isa.lanes)
    lanes = min(code.isa.lanes, size)
    places = [min(at, size - lanes) for at in range(0, size, lanes)]
    with code.loop(*code.share(code.task, parts, items)) as item:
        batch, head, step = code.unravel(item, grid)
        peaks = [code.constant(LOWEST, "float")]
        with code.loop(0, code.size(splits), carry=peaks) as split:
            peaks[0] = scores.higher(
                peaks[0], code.load(scores.row(partials, batch, head, step, split), "float", width)
            )
        point = Point([batch, head, step, 0])
        sees_any = code.compare("slt", *scores.seen([kernel.first, kernel.stop], point))
        sink = scores.evaluate(kernel.sink, point) if scores.has_sink else None
        for feature, _ in code.spans(0, width, width, size):
            sums = [code.constant(0, "float"), *[code.constant(0, "float", lanes)] * len(places)]
            with (
                summing(code, FOLDS, sums, [splits]) as (_, clip),
                code.loop(clip(0), clip(splits), carry=sums) as split,
            ):
                partial = scores.row(partials, batch, head, step, split)
                factor = scores.power(code.load(partial, "float", width), peaks[0])
                terms = [
                    code.load(partial, "float", width + 1),
                    *(code.load(partial, "float", feature + at, lanes) for at in places),
                ]
                sums[:] = [code.intrinsic("fmuladd", factor, term, old) for term, old in zip(terms, sums, strict=True)]
            normalizer = scores.normalizer(peaks[0], sums[0], sink, sees_any)
            for at, each in zip(places, sums[1:], strict=True):
                scores.store(
                    scores.result(each, *normalizer), scores.row(kernel.target, batch, step, head), feature + at
                )
    return parts
