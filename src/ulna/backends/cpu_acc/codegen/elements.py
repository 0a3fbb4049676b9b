"""Prints a kernel's expression at a point of its space, for one element or for a vector of neighbours."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ulna.backends.cpu_acc.codegen import arithmetic
from ulna.backends.cpu_acc.codegen.arithmetic import storage_of
from ulna.backends.cpu_acc.codegen.frame import Frame, is_remote
from ulna.backends.cpu_acc.codegen.summation import summing
from ulna.compiler.fusion.affine import Affine
from ulna.compiler.fusion.kernels import Fold, View, is_fold
from ulna.compiler.fusion.variation import address_terms, fixed_in_fold, varying_along_row
from ulna.ir import dims, scalar
from ulna.ir.dims import Dim
from ulna.ir.reference.sums import identity
from ulna.ir.scalar import Expr
from ulna.ir.scalar.dtypes import BOOL, FLOAT32, DType
from ulna.native.ir_builder import Index, Value

_FOLD_VECTORS = 4
"""Independent sums, to hide the latency of an addition."""

_LONG_FOLD = 64
_LEAD_BYTES = 8192
"""A fold down columns fetches this much ahead, counting only what it reads. Fitted to Zen 1."""


@dataclass(frozen=True)
class Point:
    """A place in a kernel's space, for one element or a vector.

    Lanes run along the last axis, or along the last counter if `along_counter`.

    `known` holds values that are already in registers. Evaluating adds to its first map.
    """

    coordinates: Sequence[Index]
    lanes: int = 1
    counters: Sequence[Index] = ()
    along_counter: bool = False
    known: ChainMap[Expr, Value] = field(default_factory=ChainMap)

    def at(self, column: Index, lanes: int) -> Point:
        """Return a point further along the row. What is known must be the same all along it."""
        return Point([*self.coordinates[:-1], column], lanes, known=self.known.new_child())

    def lane_stride(self, affine: Affine) -> Dim:
        strides = affine.inner if self.along_counter else affine.strides
        return strides[-1] if strides and self.lanes > 1 else 0


def evaluate(code: Frame, root: Expr, point: Point) -> Value:
    """Write the instructions for an expression. The result is a scalar if `root` is the same in every lane."""
    known = point.known
    for expr in scalar.walk(root, stop=lambda expr: expr in known or expr.op in ("fold", "load")):
        if expr in known:
            continue
        match expr.op:
            case "literal":
                known[expr] = arithmetic.literal(code, expr)
            case "index":
                known[expr] = _ramp(code, code.at(expr.data, point), point.lane_stride(expr.data), point.lanes)
            case "load":
                known[expr] = _load(code, expr, point)
            case "checked":
                known[expr] = _checked(code, expr, *(known[arg] for arg in expr.args))
            case "fold":
                known[expr] = _fold(code, expr, point)
            case _:
                known[expr] = arithmetic.compute(code, expr, [known[arg] for arg in expr.args])
    return known[root]


def apply(code: Frame, root: Expr, operands: Mapping[Expr, Value]) -> Value:
    """Write an expression whose leaves are literals, and values that are in registers."""
    return evaluate(code, root, Point([], known=ChainMap(dict(operands))))


def widened(code: Frame, x: Value, dtype: DType) -> Value:
    """Convert elements, as they were loaded, to float32."""
    stored = scalar.operand(0, dtype)
    return apply(code, arithmetic.lowered(scalar.cast(stored, FLOAT32), code.isa), {stored: x})


def store(code: Frame, x: Value, target: View, point: Point) -> None:
    x = code.convert("zext", code.splat(x, point.lanes), storage_of(target.buffer.dtype))
    pointer, first = code.address(target.buffer), code.at(target.address, point)
    stride = point.lane_stride(target.address)
    if point.lanes == 1:
        code.store(x, pointer, first)
    elif stride == 1:
        code.store_result(x, target.buffer, pointer, first)
    else:
        for lane in range(point.lanes):
            code.store(code.lane(x, lane), pointer, first + lane * code.size(stride))


def load_strided(code: Frame, pointer: Value, dtype: DType, first: Index, stride: Dim, lanes: int) -> Value:
    element = storage_of(dtype)
    if lanes == 1 or stride in (0, 1):
        return code.load(pointer, element, first, lanes if stride == 1 else 1)
    if isinstance(stride, int) and abs(stride) <= 4:
        # Load the whole span and pick from it. It starts and ends on wanted elements, so it is all in bounds.
        low = min(0, stride * (lanes - 1))
        span = code.load(pointer, element, first + low, abs(stride) * (lanes - 1) + 1)
        return code.shuffle(span, [lane * stride - low for lane in range(lanes)])
    usual = dims.bounds(stride)[1]
    if (
        isinstance(stride, dims.Formula)
        and (flag := dims.exact_quotient(stride, usual))
        and dims.bounds(flag) == (0, 1)
    ):
        # A dynamic size may be broadcast, so the stride is 0 or its usual self. A loop of 0 or 1 rounds chooses.
        loaded = [code.splat(code.load(pointer, element, first), lanes)]
        with code.loop(0, code.minimum(code.size(flag), 1), carry=loaded):
            loaded[0] = load_strided(code, pointer, dtype, first, usual, lanes)
        return loaded[0]
    pointer = code.offset(pointer, element, first)
    return code.from_lanes([code.load(pointer, element, lane * code.size(stride)) for lane in range(lanes)])


def _ramp(code: Frame, first: Index, stride: Dim, lanes: int) -> Value:
    if stride == 0:
        return code.value(first)
    steps = Value(f"<{', '.join(f'i64 {lane}' for lane in range(lanes))}>", "i64", lanes)
    return code.binary("add", code.value(first), code.binary("mul", steps, code.value(code.size(stride))))


def address(code: Frame, load: Expr, point: Point) -> tuple[Index, Dim, Value | None]:
    """A load's first element, the stride between its lanes, and any further offset that each lane has."""
    first: Index = 0
    stride: Dim = 0
    scattered = None
    for term in address_terms(load):
        if term.op == "index":
            first, stride = first + code.at(term.data, point), stride + point.lane_stride(term.data)
        elif (value := evaluate(code, term, point)).lanes == 1:
            first += value
        else:
            scattered = value if scattered is None else code.binary("add", scattered, value)
    return first, stride, scattered


def _load(code: Frame, expr: Expr, point: Point) -> Value:
    first, stride, scattered = address(code, expr, point)
    pointer, element = code.address(expr.data), storage_of(expr.dtype)
    if scattered is None:
        x = load_strided(code, pointer, expr.dtype, first, stride, point.lanes)
    else:
        pointer = code.offset(pointer, element, first)
        offsets = (code.lane(scattered, lane) + lane * code.size(stride) for lane in range(point.lanes))
        x = code.from_lanes([code.load(pointer, element, offset) for offset in offsets])
    return code.compare("ne", x, code.constant(0, element)) if expr.dtype == BOOL else x


def _checked(code: Frame, expr: Expr, index: Value, size: Value) -> Value:
    is_signed = expr.args[0].dtype.kind == "i"
    index = code.convert("sext" if is_signed else "zext", index, "i64")
    position = (
        code.select(code.compare("slt", index, 0), code.binary("add", index, size), index) if is_signed else index
    )
    is_bad = code.compare("uge", position, size)
    mask = code.convert("bitcast", is_bad, f"i{is_bad.lanes}", 1)
    with code.when(code.compare("ne", mask, code.constant(0, mask.element))):
        # Index 0 is never bad, so a note that is not 0 says both that there was a fault and what it was.
        bad = code.select(is_bad, index, 0)
        worst = bad if bad.lanes == 1 else code.call(f"llvm.vector.reduce.umax.{bad.suffix}", "i64", 1, bad)
        code.store(worst, code.address(expr.data))
    return code.select(is_bad, 0, position)


def _fold(code: Frame, expr: Expr, point: Point) -> Value:
    """Write a fold's loops.

    Lanes stay along the row if the fold differs along it. Otherwise they take the fold's own last counter.
    """
    for part in fixed_in_fold(expr):
        evaluate(code, part, point)
    start = arithmetic.literal(code, scalar.literal(identity(expr.data.kind, expr.dtype), expr.dtype))
    is_across = point.lanes > 1 and not point.along_counter and expr in varying_along_row(expr)
    return (_fold_across if is_across else _fold_along)(code, expr, point, start)


def _fold_across(code: Frame, expr: Expr, point: Point, start: Value) -> Value:
    """Write a fold whose lanes stay along the row.

    The totals are in pieces, since LLVM carries a vector round a loop lane by lane unless its length is 2**n.
    """
    (body,), fold = expr.args, expr.data
    piece = point.lanes & -point.lanes if point.lanes % 4 == 0 else point.lanes
    totals = [code.splat(start, piece)] * (point.lanes // piece)
    with (
        summing(code, fold.summation, totals, fold.extents) as (outer, clip),
        code.loop(clip(0), clip(fold.extents[-1]), carry=totals) as counter,
    ):
        inside = replace(point, counters=[*outer, counter], known=point.known.new_child())
        for load in remote_strided_loads(expr):
            lead = load.args[0].data.inner[-1] * (_LEAD_BYTES // (point.lanes * load.dtype.itemsize))
            code.fetch(load.data, code.at(load.args[0].data, inside) + code.size(lead), point.lanes)
        terms = code.pieces(code.splat(evaluate(code, body, inside), point.lanes), piece)
        totals[:] = [arithmetic.operate(code, fold.kind, expr.dtype, *pair) for pair in zip(totals, terms, strict=True)]
    return code.joined(totals)


def remote_strided_loads(fold: Expr) -> list[Expr]:
    """Find the loads with which a long fold, such as a global pool, goes down the columns of an uncached tensor."""
    if dims.bounds(fold.data.extents[-1])[1] < _LONG_FOLD:
        return []
    loads = (part for part in scalar.walk(fold.args[0], stop=is_fold) if part.op == "load" and is_remote(part.data))
    return [
        load
        for load in loads
        if (at := load.args[0]).op == "index"
        and at.data.strides[-1] == 1
        and at.data.inner[-1:] not in ((), (0,), (1,))
    ]


def _fold_along(code: Frame, expr: Expr, point: Point, start: Value) -> Value:
    (body,), fold = expr.args, expr.data
    count = fold.extents[-1]
    lanes = max(1, 4 * code.isa.lanes // max(expr.dtype.itemsize, 2))
    # A term may enter a min or a max twice, so the last vector slides back in place of narrower ones.
    slides = fold.kind in ("min", "max") and isinstance(count, int) and count > lanes
    covered = dims.round_up(count, lanes) if slides else count
    widths = _fold_widths(covered, lanes) if not slides or dims.bounds(count)[0] >= _FOLD_VECTORS * lanes else [lanes]
    totals = [code.splat(start, width) for width in widths]
    with summing(code, fold.summation, totals, fold.extents, widths[0]) as (outer, clip):
        done: Dim = 0
        for which, width in enumerate(widths):
            end = covered // width * width
            with code.loop(clip(done), clip(end), width, carry=totals) as counter:
                at = code.minimum(counter, code.size(count - width)) if covered != count else counter
                inside = Point(point.coordinates, width, [*outer, at], True, point.known.new_child())
                term = evaluate(code, body, inside)
                totals[which] = arithmetic.operate(code, fold.kind, expr.dtype, totals[which], term)
            done = end
    return _combined(code, fold, expr.dtype, totals)


def _fold_widths(count: Dim, lanes: int) -> list[int]:
    """Choose the widths of a fold's vectors. Each takes as much as it can of what those before it left."""
    widths = sorted({_FOLD_VECTORS * lanes, lanes, 1}, reverse=True)
    if not isinstance(count, int):
        return widths[: next(i + 1 for i, width in enumerate(widths) if dims.exact_quotient(count, width) is not None)]
    return [width for width, wider in zip(widths, [count + 1, *widths], strict=False) if count % wider >= width] or [1]


def _combined(code: Frame, fold: Fold, dtype: DType, totals: Sequence[Value]) -> Value:
    """Reduce all the lanes of vectors of falling width to one scalar."""
    total, *rest = totals
    while total.lanes > 1 or rest:
        if rest and rest[0].lanes == total.lanes:
            total = arithmetic.operate(code, fold.kind, dtype, total, rest.pop(0))
        else:
            total = arithmetic.operate(code, fold.kind, dtype, *code.pieces(total, total.lanes // 2))
    return total
