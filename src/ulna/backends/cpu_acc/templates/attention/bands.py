"""Attention for many queries, a *band* of them at a time, with one query in each lane.

Scratch holds the band's queries as `[features][queries]`, and its scores and sums likewise. So the softmax never looks
across lanes, and each key and value is only ever broadcast from where it lies. The keys come in chunks.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence

from ulna.backends.cpu_acc.codegen import vectors
from ulna.backends.cpu_acc.codegen.elements import Point
from ulna.backends.cpu_acc.codegen.summation import two_sum
from ulna.backends.cpu_acc.templates.attention.scores import LOWEST, Scores
from ulna.backends.cpu_acc.templates.matmul import tiles
from ulna.compiler.fusion.kernels import View, map_indices, size_value
from ulna.ir import dims
from ulna.ir.reference.totals import PLAIN_PRODUCTS
from ulna.ir.scalar.dtypes import FLOAT32
from ulna.native.ir_builder import Index, Value

CHUNK = 96
"""Keys. Their scores stay in the first-level cache, and every height of tile divides them."""


class Band:
    """The queries from `start`. Those before `own` belong to another band, which may be on another thread."""

    def __init__(
        self,
        scores: Scores,
        tile: tiles.Tile,
        scratch: Sequence[Value],
        batch: Index,
        head: Index,
        start: Index,
        own: Index,
    ) -> None:
        self._code, self._scores, self._kernel, self._tile = scores.code, scores, scores.kernel, tile
        self._queries, self._chunk, self._sums = scratch
        self._batch, self._head, self._start, self._own = batch, head, start, own
        self._lanes = range(0, tile.columns, tile.lanes)
        self._is_long = dims.clamp(scores.count - PLAIN_PRODUCTS, 0, 1)
        """Whether the sums are compensated. What they have rounded off then follows them in the scratch."""
        kernel = scores.kernel
        self._score, self._sink, *self._ends = (
            map_indices(each, lambda affine: affine.transposed([0, 1, 3, 2]))
            for each in (kernel.expr, kernel.sink, kernel.first, kernel.stop)
        )

    def write(self) -> None:
        code, scores, tile = self._code, self._scores, self._tile
        self._pack_queries()
        with code.loop(0, code.size(scores.width * (1 + self._is_long))) as feature:
            code.store(code.constant(0, "float", tile.columns), self._sums, feature * tile.columns)
        ranges = [scores.seen(self._ends, self._point(0, at)) for at in self._lanes]
        first, stop = (
            vectors.combined_lanes(code, functools.partial(code.intrinsic, name), code.joined(ends))
            for name, ends in zip(("smin", "smax"), zip(*ranges, strict=True), strict=True)
        )
        state = [code.constant(number, "float", tile.lanes) for number in (LOWEST, 0, 0) for _ in self._lanes]
        with code.loop(first, stop, CHUNK, carry=state) as key:
            count = code.minimum(stop - key, CHUNK)
            self._dots(key, count)
            old_peaks, totals, errors = (state[at : at + tile.vectors] for at in range(0, len(state), tile.vectors))
            peaks = self._score_chunk(key, count, ranges, old_peaks)
            factors = list(map(scores.power, old_peaks, peaks))
            pairs = list(map(self._carried, totals, errors, factors, self._weigh_chunk(count, peaks)))
            state[:] = *peaks, *(total for total, _ in pairs), *(error for _, error in pairs)
            self._mix(key, count, factors)
        self._store(state, ranges)

    def _point(self, key: Index, at: int) -> Point:
        return Point([self._batch, self._head, key, self._start + at], self._tile.lanes)

    def _squares(self, features: int) -> Iterator[tuple[Index, int]]:
        """Cover some features by vectors, to be transposed with as many queries."""
        return self._code.spans(0, features, features, self._tile.lanes)

    def _pack_queries(self) -> None:
        code, lanes = self._code, self._tile.lanes
        with code.loop(0, self._tile.columns, lanes) as at:
            for feature, count in self._squares(self._scores.depth):
                places = (self._start + at + i for i in range(lanes))
                rows = (self._scores.row(self._kernel.queries, self._batch, self._head, each) for each in places)
                square = [
                    code.resized(self._scores.load(self._kernel.queries, row, feature, count), lanes) for row in rows
                ]
                for i, each in enumerate(vectors.transposed(code, square)[:count]):
                    code.store(each, self._queries, (feature + i) * self._tile.columns + at)

    def _rows(self, view: View, key: Index, count: Index) -> Callable[[Index], Value]:
        """Return a function that finds a chunk's keys or values as float32. Halves are first widened into scratch."""
        code, scores, group = self._code, self._scores, self._head // self._scores.group
        if view.buffer.dtype == FLOAT32:
            return lambda row: scores.row(view, self._batch, group, key + row)
        features = view.shape[3]
        wide = code.scratch(4 * CHUNK * features)
        with code.loop(0, count) as row:
            source = scores.row(view, self._batch, group, key + row)
            for at, lanes in code.spans(0, code.size(features), features, 2 * self._tile.lanes):
                code.store(scores.load(view, source, at, lanes), wide, row * code.size(features) + at)
        return lambda row: code.offset(wide, "float", row * code.size(features))

    def _dots(self, key: Index, count: Index) -> None:
        """Fill the chunk with dot products. A tile that overhangs the last key takes that key again."""
        code, scores, tile = self._code, self._scores, self._tile
        zeros, key_at = (
            [code.constant(0, "float", tile.lanes)] * tile.vectors,
            self._rows(self._kernel.keys, key, count),
        )
        with code.loop(0, count, tile.rows) as row:
            rows = [tiles.Row(key_at(code.minimum(row + i, count - 1))) for i in range(tile.rows)]
            for i, each in enumerate(tiles.multiply(code, tile, zeros, rows, self._queries, scores.depth, ())):
                code.store(each, self._chunk, row * tile.columns + i * tile.lanes)

    def _score_chunk(self, key: Index, count: Index, ranges: list[list[Value]], peaks: list[Value]) -> list[Value]:
        """Turn the dots into scores, and return the new peaks."""
        code, scores, peaks = self._code, self._scores, list(peaks)
        is_limited = self._kernel.first.value != 0, self._kernel.stop is not size_value(scores.count, 4)
        limits = [
            [
                (name, self._within_chunk(end, key))
                for name, end, is_so in zip(("sge", "slt"), ends, is_limited, strict=True)
                if is_so
            ]
            for ends in ranges
        ]
        with code.loop(0, count, carry=peaks) as row:
            for v, at in enumerate(self._lanes):
                place = row * self._tile.columns + at
                dots = code.load(self._chunk, "float", place, self._tile.lanes)
                score = scores.evaluate(self._score, self._point(key + row, at), dots)
                for predicate, end in limits[v]:
                    is_seen = code.compare(predicate, code.convert("trunc", code.value(row), "i32"), end)
                    score = code.select(is_seen, score, code.constant(-math.inf, "float"))
                code.store(score, self._chunk, place)
                peaks[v] = scores.higher(peaks[v], score)
        return peaks

    def _within_chunk(self, end: Value, key: Index) -> Value:
        code = self._code
        offset = code.intrinsic("smax", code.binary("sub", end, code.value(key)), code.value(0))
        return code.convert("trunc", code.intrinsic("smin", offset, code.value(CHUNK)), "i32")

    def _weigh_chunk(self, count: Index, peaks: list[Value]) -> list[Value]:
        """Turn the scores into weights, and return their totals."""
        code, unit = self._code, self._scores.unit()
        totals = [code.constant(0, "float", self._tile.lanes)] * len(peaks)
        with code.loop(0, count, carry=totals) as row:
            for v, at in enumerate(self._lanes):
                weight = self._weight(row, at, peaks[v], unit)
                code.store(weight, self._chunk, row * self._tile.columns + at)
                totals[v] = code.binary("fadd", totals[v], weight)
        return totals

    def _weight(self, row: Index, at: int, peak: Value, unit: Value) -> Value:
        score = self._code.load(self._chunk, "float", row * self._tile.columns + at, self._tile.lanes)
        return self._code.binary("fmul", self._scores.power(score, peak), unit)

    def _carried(self, total: Value, error: Value, factor: Value, part: Value) -> tuple[Value, Value]:
        """Scale a compensated sum, and add to it."""
        code = self._code
        return two_sum(code, code.binary("fmul", total, factor), code.intrinsic("fmuladd", error, factor, part))

    def _mix(self, key: Index, count: Index, factors: list[Value]) -> None:
        """Scale the sums for the new peaks, and add the chunk's weighted values."""
        code, scores, tile = self._code, self._scores, self._tile
        whole, value_at = scores.width - scores.width % tile.rows, self._rows(self._kernel.values, key, count)
        for first, stop in filter(lambda ends: ends[0] < ends[1], [(0, whole), (whole, scores.width)]):
            height = min(tile.rows, stop - first)
            with code.loop(first, stop, height) as feature:
                sums = [code.constant(0, "float", tile.lanes)] * (height * tile.vectors)
                with code.loop(0, count, carry=sums) as row:
                    weights = [
                        code.load(self._chunk, "float", row * tile.columns + at, tile.lanes) for at in self._lanes
                    ]
                    value = code.offset(value_at(row), "float", feature)
                    for r in range(height):
                        x = code.load(value, "float", r)
                        for i, weight in enumerate(weights, r * tile.vectors):
                            sums[i] = code.intrinsic("fmuladd", x, weight, sums[i])
                self._add_sums(code.offset(self._sums, "float", feature * tile.columns), sums, factors)

    def _add_sums(self, start: Value, parts: list[Value], factors: list[Value]) -> None:
        code, tile = self._code, self._tile
        for is_short in code.cases(self._scores.count, PLAIN_PRODUCTS):
            if not is_short:
                self._add_compensated(start, parts, factors)
                continue
            for i, part in enumerate(parts):
                old = code.load(start, "float", i * tile.lanes, tile.lanes)
                code.store(code.intrinsic("fmuladd", old, factors[i % tile.vectors], part), start, i * tile.lanes)

    def _add_compensated(self, start: Value, parts: list[Value], factors: list[Value]) -> None:
        """Add the parts by way of memory, so that this rare case is a small loop."""
        code, tile = self._code, self._tile
        spilled = code.stack("float", len(parts) * tile.lanes)
        for i, part in enumerate(parts):
            code.store(part, spilled, i * tile.lanes)
        errors = code.offset(start, "float", self._scores.width * tile.columns)
        with code.loop(0, len(parts) * tile.lanes, tile.columns) as row:
            for at, factor in zip(self._lanes, factors, strict=True):
                total, error, part = (
                    code.load(each, "float", row + at, tile.lanes) for each in (start, errors, spilled)
                )
                for each, place in zip(self._carried(total, error, factor, part), (start, errors), strict=True):
                    code.store(each, place, row + at)

    def _store(self, state: list[Value], ranges: list[list[Value]]) -> None:
        code, scores, tile = self._code, self._scores, self._tile
        normalizers = [
            scores.normalizer(
                state[v],
                state[tile.vectors + v],
                scores.evaluate(self._sink, self._point(0, at)) if scores.has_sink else None,
                code.compare("slt", *ranges[v]),
            )
            for v, at in enumerate(self._lanes)
        ]
        with code.loop(0, scores.width) as feature:
            for at, normalizer in zip(self._lanes, normalizers, strict=True):
                place = feature * tile.columns + at
                code.store(
                    scores.result(code.load(self._sums, "float", place, tile.lanes), *normalizer), self._sums, place
                )
        self._write_rows()

    def _write_rows(self) -> None:
        """Transpose the results. Those that another band owns go to the scratch, as it may round them differently."""
        code, scores, tile = self._code, self._scores, self._tile
        with code.loop(0, tile.columns, tile.lanes) as at:
            steps = [self._start + at + i for i in range(tile.lanes)]
            rows = [scores.row(self._kernel.target, self._batch, step, self._head) for step in steps]
            rows = [
                code.select(code.compare("sge", step, self._own), row, self._chunk)
                for step, row in zip(steps, rows, strict=True)
            ]
            for feature, count in self._squares(scores.width):
                places = ((feature + min(i, count - 1)) * tile.columns + at for i in range(tile.lanes))
                square = [code.load(self._sums, "float", each, tile.lanes) for each in places]
                for row, each in zip(rows, vectors.transposed(code, square), strict=True):
                    scores.store(code.resized(each, count), row, feature)
