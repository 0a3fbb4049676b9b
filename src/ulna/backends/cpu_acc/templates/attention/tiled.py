"""A band of attention whose two products are made in bfloat16, on AMX.

Each word holds two neighbours along the axis that is summed. The queries are `[feature pairs][queries]`, and the
weights `[key pairs][queries]`. A chunk's keys are staged as `[keys][feature pairs]`, and its values as
`[features][key pairs]`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

from ulna.backends.cpu_acc.codegen import vectors
from ulna.backends.cpu_acc.codegen.arithmetic import storage_of
from ulna.backends.cpu_acc.codegen.bfloats import bfloat_bits
from ulna.backends.cpu_acc.target import amx
from ulna.backends.cpu_acc.templates.attention.bands import CHUNK, Band
from ulna.backends.cpu_acc.templates.attention.scores import Scores
from ulna.compiler.fusion.kernels import View
from ulna.ir import dims
from ulna.ir.scalar.dtypes import is_bfloat16
from ulna.native.ir_builder import Index, Value

_RUN = 2 * amx.ROWS
"""The elements in a row of a tile register."""


def tiled_band_width(scores: Scores) -> int:
    """Return the queries in a band, or 0 if AMX does not serve."""
    dot, steps = scores.code.isa.bfloat_dot, dims.bounds(scores.steps)[1]
    if not (dot and dot.is_tiled) or min(scores.depth, scores.width) < amx.ROWS:
        return 0
    return amx.SIDE * min(steps // amx.SIDE, 2)


class TiledBand(Band):
    @cached_property
    def _square(self) -> amx.Square:
        assert self._code.isa.bfloat_dot is not None
        return amx.Square(self._code, self._code.isa.bfloat_dot)

    @property
    def _words(self) -> int:
        return -(-self._scores.depth // _RUN) * amx.ROWS

    def _halves(self, view: View, row: Value, at: Index, count: int) -> Value:
        code, dtype = self._code, view.buffer.dtype
        if is_bfloat16(dtype):
            return code.load(row, storage_of(dtype), at, count)
        return bfloat_bits(code, code.splat(self._scores.load(view, row, at, count), count))

    def _runs(self) -> Iterator[tuple[Index, int]]:
        """Loop over the features of a query or a key, giving the first of each run and their number."""
        whole, rest = divmod(self._scores.depth, _RUN)
        with self._code.loop(0, whole) as number:
            yield number * _RUN, _RUN
        if rest:
            yield whole * _RUN, rest

    def _run_of(self, view: View, row: Value, feature: Index, count: int) -> Value:
        """Load features as a vector of words, filled out with zeros."""
        code = self._code
        halves = code.resized(code.splat(self._halves(view, row, feature, count), 2), _RUN)
        filled = code.shuffle(halves, [*range(count), *[_RUN] * (_RUN - count)], code.constant(0, "i16", _RUN))
        return code.convert("bitcast", filled, "i32", amx.ROWS)

    def _paired(self, even: Value, odd: Value) -> Value:
        picks = [lane + half * amx.ROWS for lane in range(amx.ROWS) for half in (0, 1)]
        return self._code.convert("bitcast", self._code.shuffle(even, picks, odd), "i32", amx.ROWS)

    def _pack_queries(self) -> None:
        code, view, columns = self._code, self._kernel.queries, self._tile.columns
        with code.loop(0, columns, amx.ROWS) as at:
            for feature, count in self._runs():
                rows = (self._scores.row(view, self._batch, self._head, self._start + at + i) for i in range(amx.ROWS))
                for i, each in enumerate(
                    vectors.transposed(code, [self._run_of(view, r, feature, count) for r in rows])
                ):
                    code.store(each, self._queries, (feature // 2 + i) * columns + at)

    def _multiply(self, left: amx.Matrix, right: Value, steps: Index, sums: Value) -> None:
        """Multiply 32 rows by all the band's columns."""
        code, stride = self._code, self._tile.step_bytes
        with code.loop(0, self._tile.columns, amx.SIDE) as column:
            self._square.start()
            with code.loop(0, steps, amx.ROWS) as step:
                self._square.advance(
                    left._replace(address=code.offset(left.address, "i32", step)),
                    amx.Matrix(code.offset(right, "i32", step * self._tile.columns + column), stride),
                )
            self._square.store(amx.Matrix(code.offset(sums, "float", column), stride))

    def _dots(self, key: Index, count: Index) -> None:
        code, view, words = self._code, self._kernel.keys, self._words
        keys = code.scratch(4 * CHUNK * words)
        with code.loop(0, count) as row:
            source = self._scores.row(view, self._batch, self._head // self._scores.group, key + row)
            for feature, size in self._runs():
                code.store(self._run_of(view, source, feature, size), keys, row * words + feature // 2)
        with code.loop(0, count, amx.SIDE) as row:
            left = amx.Matrix(code.offset(keys, "i32", row * words), 4 * words)
            self._multiply(left, self._queries, words, code.offset(self._chunk, "float", row * self._tile.columns))

    def _weigh_chunk(self, count: Index, peaks: list[Value]) -> list[Value]:
        """Leave the weights at the start of the chunk. Those of the keys that fill out the last run are zero."""
        code, unit, columns = self._code, self._scores.unit(), self._tile.columns
        with code.when(code.compare("ne", count % 2, 0)):
            code.store(code.constant(-math.inf, "float", columns), self._chunk, count * columns)
        totals, pairs = [code.constant(0, "float", amx.ROWS)] * len(peaks), (count + 1) // 2
        with code.loop(0, pairs, carry=totals) as pair:
            for v, at in enumerate(self._lanes):
                even, odd = (self._weight(2 * pair + i, at, peaks[v], unit) for i in (0, 1))
                code.store(
                    self._paired(bfloat_bits(code, even), bfloat_bits(code, odd)), self._chunk, pair * columns + at
                )
                totals[v] = code.binary("fadd", totals[v], code.binary("fadd", even, odd))
        with code.loop(pairs, (pairs + amx.ROWS - 1) // amx.ROWS * amx.ROWS) as pair:
            code.store(code.constant(0, "i32", columns), self._chunk, pair * columns)
        return totals

    def _mix(self, key: Index, count: Index, factors: list[Value]) -> None:
        code, columns, width = self._code, self._tile.columns, self._scores.width
        values, parts = self._transposed_values(key, count), code.scratch(amx.SIDE * self._tile.step_bytes)
        with code.loop(0, width, amx.SIDE) as first:
            left = amx.Matrix(code.offset(values, "i32", first * (CHUNK // 2)), 2 * CHUNK)
            self._multiply(left, self._chunk, (count + 1) // 2, parts)
            with code.loop(0, code.minimum(width - first, amx.SIDE)) as down:
                row = [code.load(parts, "float", down * columns + at, amx.ROWS) for at in self._lanes]
                self._add_sums(code.offset(self._sums, "float", (first + down) * columns), row, factors)

    def _transposed_values(self, key: Index, count: Index) -> Value:
        """Stage a chunk's values. Its last run is filled out with zeros, since a NaN might follow."""
        code, view, width = self._code, self._kernel.values, self._scores.width
        values, group = code.scratch(2 * CHUNK * dims.round_up(width, amx.SIDE)), self._head // self._scores.group
        zeros = code.constant(0, "i16", amx.ROWS)
        with code.loop(0, count, _RUN) as first:
            for feature, _ in code.spans(0, width, width, amx.ROWS):
                halves = []
                for i in range(_RUN):
                    row = self._scores.row(view, self._batch, group, key + code.minimum(first + i, count - 1))
                    is_real = code.compare("slt", first + i, count)
                    halves.append(code.select(is_real, self._halves(view, row, feature, amx.ROWS), zeros))
                square = list(map(self._paired, halves[::2], halves[1::2]))
                for i, each in enumerate(vectors.transposed(code, square)):
                    code.store(each, values, (feature + i) * (CHUNK // 2) + first // 2)
        return values
