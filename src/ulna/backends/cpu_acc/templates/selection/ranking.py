"""Finds the first few elements of a row in sorted order, which may be all of them.

An element becomes an *entry*: an unsigned integer with a key that sorts as the element does, above its position. So no
two entries are equal, and of equal elements the earlier comes first. The row is scanned by vectors for keys below the
last that is still in the running. Whenever the scratch is full, it is sorted and cut back.
"""

from __future__ import annotations

from collections.abc import Callable

from ulna.backends.cpu_acc.codegen import elements
from ulna.backends.cpu_acc.codegen.arithmetic import lowered, storage_of
from ulna.backends.cpu_acc.codegen.frame import Frame, Routine
from ulna.compiler.fusion.host import HostKernel
from ulna.ir import dims, scalar
from ulna.ir.dims import Dim
from ulna.ir.labels import label
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import BOOL, INT32, INT64, UINT32, UINT64, DType, is_float
from ulna.native.ir_builder import Index, Value

_SPARE = 64
"""Entries beyond twice the number that is wanted, so that a few are not sorted again and again."""

_CYCLES_A_MERGE = 100
"""For each entry, over all the passes of a sort."""


def key_of(x: Expr, *, is_descending: bool) -> Expr:
    """Map an element to an unsigned integer in the same order. NaN is the greatest, and the two zeros are equal."""
    signed, unsigned = (INT64, UINT64) if x.dtype.itemsize == 8 else (INT32, UINT32)
    top = 1 << 8 * unsigned.itemsize - 1
    if is_float(x.dtype):
        bits = scalar.bitcast(abs(x), signed)
        ordered = scalar.select(functions.is_nan(x), top - 1, scalar.select(x < 0, -bits, bits))
        key = scalar.bitcast(ordered, unsigned) ^ top
    else:
        key = (
            scalar.bitcast(scalar.cast(x, signed), unsigned) ^ top if x.dtype.kind == "i" else scalar.cast(x, unsigned)
        )
    return ~key if is_descending else key


class Ranking:
    """Ranks rows of `length` elements, up to the first `count`."""

    def __init__(self, code: Frame, dtype: DType, length: Dim, count: Dim, *, is_descending: bool) -> None:
        self._code, self._dtype, self._length, self._count = code, dtype, length, count
        self._element = scalar.operand(0, dtype)
        self._key = lowered(key_of(self._element, is_descending=is_descending), code.isa)
        self._bits = 8 * self._key.dtype.itemsize
        self._entry, self._lanes = f"i{2 * self._bits}", 2 * code.isa.lanes
        self._room = dims.minimum(length, 2 * count + _SPARE)
        self._entries, self._spare = (code.scratch((self._room + self._lanes) * self._bits // 4) for _ in range(2))

    @property
    def cycles(self) -> Dim:
        return self._length // 4 + self._room * _CYCLES_A_MERGE

    def rank(self, row: Value, is_wanted: Callable[[Value], Value] | None = None) -> Value:
        """Rank a row's elements, or only those that a test picks. Returns how many now have a `position`."""
        code, length = self._code, self._code.size(self._length)
        held, bound = code.stack("i64", 1), code.stack(f"i{self._bits}", 1)
        code.store(code.value(0), held)
        code.store(code.constant(-1, f"i{self._bits}"), bound)

        def candidates(at: Index, lanes: int) -> tuple[Value, Value]:
            x = code.load(row, storage_of(self._dtype), at, lanes)
            x = code.compare("ne", x, code.constant(0, x.element)) if self._dtype == BOOL else x
            keys = elements.apply(code, self._key, {self._element: x})
            is_running = code.compare("ule", keys, code.load(bound, keys.element))
            return keys, code.binary("and", is_running, is_wanted(x)) if is_wanted else is_running

        with code.loop(0, length, self._lanes) as start:
            stop = code.minimum(start + self._lanes, length)
            has_any = [code.constant(1, "i1")]
            with code.loop(0, (stop - start) // self._lanes, carry=has_any):  # once, if there is a whole vector
                mask = code.convert("bitcast", candidates(start, self._lanes)[1], f"i{self._lanes}", 1)
                has_any[0] = code.compare("ne", mask, code.constant(0, mask.element))
            with code.when(has_any[0]):
                count = [code.load(held, "i64")]
                with code.loop(start, stop, carry=count) as at:
                    key, is_kept = candidates(at, 1)
                    code.store(self._joined(key, at), self._entries, count[0])
                    count[0] += code.convert("zext", is_kept, "i64")
                code.store(count[0], held)
            is_full = code.compare("sgt", code.load(held, "i64"), code.size(self._room))
            with code.when(code.binary("or", is_full, code.compare("eq", stop, length))):
                self._cut_back(held, bound)
        return code.load(held, "i64")

    def position(self, place: Index) -> Value:
        entry = self._code.load(self._entries, self._entry, place)
        return self._code.convert("zext", self._code.convert("trunc", entry, f"i{self._bits}"), "i64")

    def _joined(self, key: Value, position: Index) -> Value:
        code = self._code
        high = code.binary("shl", code.convert("zext", key, self._entry), code.constant(self._bits, self._entry))
        return code.binary("or", high, code.convert("zext", code.value(position), self._entry))

    def _cut_back(self, held: Value, bound: Value) -> None:
        """Sort the entries, keep the first, and lower the bound to just below the last of those."""
        code, count = self._code, self._code.load(held, "i64")
        kept = code.minimum(count, code.size(self._count))
        ordered = _sorted(code, self._entry, self._entries, self._spare, count)
        with code.loop(0, kept) as i:
            code.store(code.load(ordered, self._entry, i), self._entries, i)
        code.store(code.value(kept), held)
        with code.when(code.binary("and", code.compare("sgt", kept, 0), code.compare("slt", kept, count))):
            last = code.binary(
                "lshr", code.load(ordered, self._entry, kept - 1), code.constant(self._bits, self._entry)
            )
            key = code.convert("trunc", last, f"i{self._bits}")
            code.store(code.intrinsic("usub.sat", key, code.constant(1, key.element)), bound)


def _sorted(code: Frame, entry: str, entries: Value, spare: Value, count: Value) -> Value:
    """Sort by merging ever longer runs, to and fro between two arrays. Returns the one that has the result."""
    passes = 64 - code.call("llvm.ctlz.i64", "i64", 1, code.value(code.maximum(count - 1, 0)), code.constant(0, "i1"))
    arrays = [entries, spare]
    with code.loop(0, passes, carry=arrays) as level:
        source, target = arrays
        run = code.binary("shl", code.value(1), code.value(level))
        with code.loop(0, code.binary("lshr", count + 2 * run - 1, code.value(level + 1))) as pair:
            start = pair * (2 * run)
            middle, stop = code.minimum(start + run, count), code.minimum(start + 2 * run, count)
            heads = [code.value(start), code.value(middle)]
            # It has no branch, since the comparisons cannot be foreseen. A head may pass its run's end by one.
            with code.loop(start, stop, carry=heads) as place:
                left, right = (code.load(source, entry, code.minimum(each, stop - 1)) for each in heads)
                is_less = code.binary("and", code.compare("ult", left, right), code.compare("slt", heads[0], middle))
                takes_left = code.binary("or", is_less, code.compare("sge", heads[1], stop))
                code.store(
                    code.emit(entry, 1, f"select {takes_left}, {left}, {right}, !unpredictable !{{}}"), target, place
                )
                step = code.convert("zext", takes_left, "i64")
                heads[:] = heads[0] + step, heads[1] + (1 - step)
        arrays[:] = target, source
    return arrays[0]


def order_routine(code: Frame, kernel: HostKernel) -> Routine:
    (x, _), (*front, count) = kernel.operands, kernel.shape
    rows, length, dtype = dims.product(front), x.shape[-1], x.buffer.dtype
    ranking = Ranking(code, dtype, length, count, is_descending=kernel.name == "descending_order")
    parts = dims.minimum(code.parts_for(rows * ranking.cycles), rows)
    with code.loop(*code.share(code.task, parts, rows)) as row:
        ranking.rank(code.offset(code.address(x.buffer), storage_of(dtype), row * code.size(length)))
        with code.loop(0, code.size(count)) as place:
            code.store(ranking.position(place), code.address(kernel.target.buffer), row * code.size(count) + place)
    return Routine(label("sort {}{} for {}", dtype, x.shape, count), code, parts)
