"""For light work on tensors that no cache holds, where the time goes to waiting for memory.

Results go round the cache, which saves reading each line before it is overwritten. What a gather or a slice will
read is fetched ahead, since a CPU foresees only reads in order.
"""

from __future__ import annotations

from dataclasses import replace

from ulna.backends.cpu_acc.codegen import elements
from ulna.backends.cpu_acc.codegen.arithmetic import storage_of
from ulna.backends.cpu_acc.codegen.elements import Point
from ulna.backends.cpu_acc.codegen.frame import CACHE_LINE, Frame
from ulna.compiler.fusion.kernels import Kernel, as_view, has_fold
from ulna.compiler.fusion.variation import is_scattered, varying_along_row
from ulna.ir import dims, scalar
from ulna.ir.dims import Dim
from ulna.ir.scalar import Expr
from ulna.native.ir_builder import Index

_STREAMED_BYTES = 16 << 20
"""With its input, a result this large fills the last-level cache of most CPUs."""

_LIGHT_PARTS = 16
_PIECE_BYTES = 16
"""A store round the cache must be aligned, and this is all that NumPy promises."""

_LEAD_BYTES = 2048
_LEAD_ELEMENTS = 32
"""How far ahead to fetch rows, and single elements: a little more than memory delivers in one wait.
A second-level cache can wait for more lines at once, so a fetch into that leads by twice as many bytes."""

_LONGEST_STAGGERED_ROW = 256
_STAGGER_BYTES = 1024
"""A short row arrives sooner if its lines are asked for apart, with this much work between them. Fitted to Zen 1."""

_LONGEST_FETCHED_ROW = 8192
"""The CPU follows a longer one by itself, and the first-level cache would not hold the next."""


def may_bypass_cache(kernel: Kernel) -> bool:
    """Tell whether a kernel suits non-temporal stores.

    Rows of odd lengths would mix the two kinds of store in one cache line.
    """
    itemsize = kernel.expr.dtype.itemsize
    return (
        dims.bounds(dims.product(kernel.shape) * itemsize)[1] >= _STREAMED_BYTES
        and (len(kernel.shape) == 1 or kernel.shape[-1] * itemsize % _PIECE_BYTES == 0)
        and kernel.target.is_whole
        and len(_values(kernel)) <= _LIGHT_PARTS
        and not has_fold(kernel.expr)
    )


def _values(kernel: Kernel) -> list[Expr]:
    return list(scalar.walk(kernel.expr, stop=lambda part: part.op == "load"))


def _jumps_between_rows(load: Expr, kernel: Kernel) -> bool:
    view = as_view(load, kernel.shape)
    return len(kernel.shape) > 1 and (view is None or view.address.strides[-2] not in (0, kernel.shape[-1]))


def _run_lead(load: Expr, kernel: Kernel, lead_bytes: int) -> Dim:
    """How far ahead to fetch, if a few rows lie end to end and then there is a jump. Otherwise 0."""
    view = as_view(load, kernel.shape)
    if view is None or len(view.shape) < 3 or view.address.strides[-2:] != (view.shape[-1], 1):
        return 0
    run_bytes = dims.product(view.shape[-2:]) * load.dtype.itemsize
    return view.address.strides[-3] * dims.ceil_div(lead_bytes, dims.maximum(run_bytes, 1))


class NonTemporalWriter:
    """Stores a large result past the cache, and prefetches its operands.

    Whether the result is large may be known only to a run, so each of these is behind a branch.
    """

    def __init__(self, code: Frame, kernel: Kernel) -> None:
        self._code, self._kernel = code, kernel
        self._is_large = code.compare("sge", code.size(kernel.target.buffer.bytes), _STREAMED_BYTES)
        self._is_kept = code.isa.fetches_deep
        self._lead_bytes = _LEAD_BYTES * (1 + self._is_kept)
        varying = varying_along_row(kernel.expr)
        loads = [part for part in _values(kernel) if part.op == "load" and part in varying]
        self._scattered = [load for load in loads if is_scattered(load, varying)]
        self._in_rows = [load for load in loads if load not in self._scattered and _jumps_between_rows(load, kernel)]
        self._in_runs = [load for load in loads if load not in (*self._scattered, *self._in_rows)]
        self._rows_ahead: list[tuple[Expr, Index]] = []

    def start_row(self, row: Index) -> None:
        """A row seldom starts with a cache line, so its last element is fetched as well as each line's worth."""
        code, count = self._code, self._kernel.shape[-1]
        row_bytes = dims.maximum(count * self._kernel.expr.dtype.itemsize, CACHE_LINE)
        self._rows_ahead, lead = [], code.size(dims.ceil_div(self._lead_bytes, row_bytes))
        for load in self._in_rows:
            if not self._is_kept and isinstance(count, int) and count * load.dtype.itemsize <= _LONGEST_STAGGERED_ROW:
                with code.when(self._is_large):
                    self._fetch_staggered(load, row, count)
            elif (first := self._row_start(load, row + lead)) is not None:
                self._rows_ahead.append((load, first))
                with code.when(self._is_large):
                    self._prefetch(load, first + code.size(count - 1))

    def _fetch_staggered(self, load: Expr, row: Index, count: int) -> None:
        """Prefetch one line from each of several rows, with a row's first line furthest ahead."""
        stagger = _STAGGER_BYTES // max(count * load.dtype.itemsize, CACHE_LINE)
        columns = sorted({*range(0, count, CACHE_LINE // load.dtype.itemsize), count - 1})
        for line, column in enumerate(columns):
            if (first := self._row_start(load, row + stagger * (len(columns) - line))) is not None:
                self._prefetch(load, first + column)

    def _row_start(self, load: Expr, row: Index) -> Index | None:
        """Where this row, or else the last, starts to read. None if it does not read in order."""
        code, outer = self._code, self._kernel.shape[:-1]
        place = code.unravel(code.minimum(row, code.size(dims.product(outer) - 1)), outer)
        first, stride, _ = elements.address(code, load, Point([*place, 0], 2))
        return first if stride == 1 else None

    def fetch_ahead(self, line: Point, column: Index, lanes: int) -> None:
        code, count = self._code, self._code.size(self._kernel.shape[-1])
        for load, first in self._rows_ahead:
            is_short = code.compare("sle", count, _LONGEST_FETCHED_ROW // load.dtype.itemsize)
            with code.when(code.binary("and", self._is_large, is_short)):
                for at in range(0, lanes, CACHE_LINE // load.dtype.itemsize):
                    self._prefetch(load, first + column + at)
        for load in self._in_runs:
            if lead := _run_lead(load, self._kernel, self._lead_bytes):
                with code.when(self._is_large):
                    code.fetch(load.data, code.at(load.args[0].data, line.at(column, lanes)) + code.size(lead), lanes)
        for load in self._scattered:
            with code.when(self._is_large):
                ahead = line.at(code.minimum(column + _LEAD_ELEMENTS, count - lanes), lanes)
                first, stride, scattered = elements.address(code, load, ahead)
                for lane in range(lanes):
                    self._prefetch(
                        load, first + lane * code.size(stride) + (code.lane(scattered, lane) if scattered else 0)
                    )

    def _prefetch(self, load: Expr, at: Index) -> None:
        code = self._code
        code.prefetch(code.offset(code.address(load.data), storage_of(load.dtype), at), is_kept=self._is_kept)

    def write(self, point: Point) -> None:
        """Compute and store one vector.

        Each branch computes its own value, as LLVM would hand over one of odd length lane by lane.
        """
        code, target, expr = self._code, self._kernel.target, self._kernel.expr
        element, lanes = storage_of(target.buffer.dtype), _PIECE_BYTES // target.buffer.dtype.itemsize
        if point.lanes % lanes:
            elements.store(code, elements.evaluate(code, expr, point), target, point)
            return
        pointer = code.offset(code.address(target.buffer), element, code.dot(point.coordinates, target.address.strides))
        is_aligned = code.compare("eq", code.convert("ptrtoint", pointer, "i64") % _PIECE_BYTES, 0)
        for goes_round in code.either(code.binary("and", self._is_large, is_aligned)):
            x = elements.evaluate(code, expr, replace(point, known=point.known.new_child()))
            x = code.convert("zext", code.splat(x, point.lanes), element)
            if not goes_round:
                code.store(x, pointer)
                continue
            for i, piece in enumerate(code.pieces(x, lanes)):
                place = code.offset(pointer, element, i * lanes)
                code.do(f"store {piece}, {place}, align {_PIECE_BYTES}, !nontemporal !{{i32 1}}")

    def finish(self) -> None:
        """End with a fence, without which other threads might not see the stores."""
        with self._code.when(self._is_large):
            self._code.do("fence seq_cst")
