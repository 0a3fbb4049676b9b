"""The template for attention in register tiles of floats. A group takes a band of queries past blocks of keys.

Local memory holds, in vectors: the queries; a block of keys, whose place the weights then take; the block's values; and
a number from each work-item for each of its queries, through which those that share a query agree on its peak.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ulna.backends.gpu_acc.codegen.dots import FLOATS, VECTOR
from ulna.backends.gpu_acc.codegen.elements import Lanes, is_aligned
from ulna.backends.gpu_acc.codegen.source import Index, KernelBuilder, Routine
from ulna.backends.gpu_acc.templates.attention.heads import Head, features_of
from ulna.backends.gpu_acc.templates.attention.softmax import Softmax, over_keys
from ulna.backends.gpu_acc.templates.schedules import BuildContext
from ulna.compiler.fusion.kernels import Kernel, View
from ulna.compiler.fusion.online_attention import AttentionKernel
from ulna.ir import dims


class _Matrix(NamedTuple):
    """Rows of vectors in local memory. An odd pitch puts neighbouring rows in other banks."""

    start: int
    rows: int
    vectors: int
    pitch: int

    @property
    def end(self) -> int:
        return self.start + self.rows * self.pitch

    def at(self, row: Index, vector: Index) -> Index:
        return self.start + row * self.pitch + vector


class _Layout(NamedTuple):
    queries: _Matrix
    keys: _Matrix
    weights: _Matrix
    values: _Matrix
    shares: _Matrix


@dataclass(frozen=True)
class Tiled:
    """The schedule in which a work-item scores `rows` by `keys`, and a group is `down` by `across`, interleaved.

    `keys` and `across` are multiples of four.
    """

    rows: int
    keys: int
    down: int
    across: int

    @property
    def band(self) -> int:
        return self.rows * self.down

    @property
    def block(self) -> int:
        return self.keys * self.across

    @property
    def group_size(self) -> int:
        return self.down * self.across

    def features(self, kernel: AttentionKernel) -> int:
        """Count a work-item's results for each of its queries."""
        return -(-features_of(kernel)[1] // (VECTOR * self.across)) * VECTOR

    def local_bytes(self, kernel: AttentionKernel) -> int:
        return 16 * self.layout(kernel).shares.end

    def layout(self, kernel: AttentionKernel) -> _Layout:
        block, deep = self.block, -(-features_of(kernel)[0] // VECTOR)
        wide = self.features(kernel) * self.across // VECTOR
        queries = _Matrix(0, self.band, deep, deep | 1)
        keys = _Matrix(queries.end, block, deep, deep | 1)
        weights = _Matrix(queries.end, self.band, block // VECTOR, block // VECTOR | 1)
        values = _Matrix(max(keys.end, weights.end), block, wide, wide)
        shares = _Matrix(values.end, self.band, self.across // VECTOR, self.across // VECTOR)
        return _Layout(queries, keys, weights, values, shares)

    def routines(self, context: BuildContext, *kernels: Kernel) -> list[Routine]:
        (kernel,) = kernels
        assert isinstance(kernel, AttentionKernel)
        return [_Band(self, KernelBuilder(context.limits, kernel.target.buffer), kernel).routine()]

    def __repr__(self) -> str:
        return f"tiled {self.rows}x{self.keys} in {self.band}x{self.block}"


class _Band:
    def __init__(self, schedule: Tiled, code: KernelBuilder, kernel: AttentionKernel) -> None:
        self._schedule, self._code, self._kernel, self._layout = schedule, code, kernel, schedule.layout(kernel)
        *front, steps, _ = kernel.space
        space = [*front, dims.ceil_div(steps, schedule.band), schedule.down, schedule.across]
        item, _ = code.begin(dims.product(space), 1, schedule.group_size, is_exact=True)
        batch, number, band, below, self._beside = map(code.named, code.unravel(item, space))
        self._head, self._top = Head(code, kernel, batch, number), code.named(band * schedule.band)
        self._rows = [code.named(below + row * schedule.down) for row in range(schedule.rows)]
        self._memory = code.pooled("float4", self._layout.shares.end)

    def routine(self) -> Routine:
        code, head, kernel, schedule, layout = self._code, self._head, self._kernel, self._schedule, self._layout
        is_ragged, length = not is_aligned(schedule.band, kernel.space[2:3]), layout.keys.rows
        queries = [head.query(self._top + row, may_overhang=is_ragged) for row in self._rows]
        first, stop = head.seen_by_group(queries)
        softmaxes = [Softmax(head, each, schedule.features(kernel)) for each in queries]
        self._stage(kernel.queries, layout.queries, lambda row: code.below(self._top + row, kernel.space[2]))
        with over_keys(head, softmaxes, first, stop, length) as block:
            for view, matrix in (kernel.keys, layout.keys), (kernel.values, layout.values):
                self._stage(view, matrix, lambda row: head.within(block + row, 0, stop))
            code.barrier()
            keys = [self._beside + key * schedule.across for key in range(schedule.keys)]
            scores = self._dots(keys)
            head.score(scores, queries, block, length, keys)
            peaks = self._shared([each.highest(line) for each, line in zip(softmaxes, scores, strict=True)])
            for softmax, line, row, parts in zip(softmaxes, scores, self._rows, peaks, strict=True):
                softmax.weigh(line, softmax.highest(parts))
                for at in range(0, len(line), VECTOR):
                    self._write(
                        layout.weights.at(row, (self._beside * len(line) + at) // VECTOR), line[at : at + VECTOR]
                    )
            code.barrier()
            self._add_values(softmaxes)
            code.barrier()
        for softmax, parts in zip(softmaxes, self._shared([each.total for each in softmaxes]), strict=True):
            results = softmax.results(code.let("float", " + ".join(parts)))
            for at in range(0, len(results), VECTOR):
                column, is_padded = (
                    self._beside * VECTOR + at * schedule.across,
                    layout.values.vectors * VECTOR > head.width,
                )
                head.store(results[at : at + VECTOR], softmax.query, column, may_overhang=is_padded)
        return head.routine(schedule)

    def _stage(self, view: View, matrix: _Matrix, source_of: Callable[[Index], Index]) -> None:
        code, count, size = self._code, matrix.rows * matrix.vectors, self._schedule.group_size
        with code.loop(0, count, size, unroll=4) as start:
            place = code.named(start + code.local_id(0))
            with code.when(f"{place} < {count}" if count % size else ""):
                row, vector = map(code.named, code.unravel(place, [matrix.rows, matrix.vectors]))
                address, is_padded = self._head.row(view, source_of(row)), matrix.vectors * VECTOR != view.shape[3]
                floats = self._head.floats(view, address, vector * VECTOR, VECTOR, may_overhang=is_padded)
                self._write(matrix.at(row, vector), floats)

    def _dots(self, keys: Sequence[Index]) -> list[Lanes]:
        code, layout = self._code, self._layout
        dots = [[code.let("float", 0) for _ in keys] for _ in self._rows]
        with code.loop(0, layout.keys.vectors, unroll=2) as vector:
            left = [self._read(layout.queries.at(row, vector)) for row in self._rows]
            right = [self._read(layout.keys.at(key, vector)) for key in keys]
            FLOATS.accumulate(code, dots, left, [list(each) for each in zip(*right, strict=True)])
        return dots

    def _add_values(self, softmaxes: Sequence[Softmax]) -> None:
        """Add the block's weighted values. A work-item's weights lie together, though its keys are interleaved."""
        code, layout, schedule = self._code, self._layout, self._schedule
        with code.loop(0, layout.weights.vectors, unroll=2) as vector:
            owner, part = code.unravel(vector, [schedule.across, schedule.keys // VECTOR])
            left = [self._read(layout.weights.at(row, vector)) for row in self._rows]
            columns = [self._beside + each for each in range(0, layout.values.vectors, schedule.across)]
            keys = (owner + (part * VECTOR + each) * schedule.across for each in range(VECTOR))
            right = [[x for each in columns for x in self._read(layout.values.at(key, each))] for key in keys]
            FLOATS.accumulate(code, [each.sums for each in softmaxes], left, right)

    def _shared(self, numbers: Lanes) -> list[Lanes]:
        """Give a number for each query, and return those of all the work-items that have the query."""
        code, shares = self._code, self._layout.shares
        for row, number in zip(self._rows, numbers, strict=True):
            code.do(f"((local float*){self._memory})[{shares.at(row, 0) * VECTOR + self._beside}] = {number};")
        code.barrier()
        return [[x for each in range(shares.vectors) for x in self._read(shares.at(row, each))] for row in self._rows]

    def _read(self, place: Index) -> Lanes:
        vector = self._code.let("float4", f"{self._memory}[{place}]")
        return [f"{vector}.s{lane}" for lane in range(VECTOR)]

    def _write(self, place: Index, floats: Lanes) -> None:
        self._code.do(f"{self._memory}[{place}] = (float4)({', '.join(floats)});")
