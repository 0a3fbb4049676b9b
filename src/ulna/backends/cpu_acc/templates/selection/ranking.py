"""Finds the first few elements of a row in sorted order, which may be all of them.

An element becomes an *entry*: an unsigned integer with a key that sorts as the element does, above its position. So no
two entries are equal, and of equal elements the earlier comes first. The row is scanned by vectors for keys below the
last that is still in the running. Whenever the scratch is full, it is cut back by quickselect. The entries are
then sorted by incremental quicksort, which does only as much as the places that are asked for need.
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

_CYCLES_AN_ENTRY = 50
"""Over all the partitions of a sort."""

_SHORT_RUN = 8
"""So few entries are sorted by insertion."""

_SCRAMBLER = 0x9E3779B97F4A7C15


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
        self._entries = code.scratch((self._room + self._lanes) * self._bits // 4)
        self._pivots = code.scratch(4 * (self._room + 2))
        """A stack of the places whose entries are final, with the nearest on top. It starts with the entries' end."""
        self._depth, self._sorted = code.stack("i64", 1), code.stack("i64", 1)

    @property
    def cycles(self) -> Dim:
        return self._length // 4 + self._room * _CYCLES_AN_ENTRY

    def rank(self, row: Value, is_wanted: Callable[[Value], Value] | None = None) -> Value:
        """Collect a row's first elements, of all or of those that a test picks. Returns how many there are."""
        code, length, lanes = self._code, self._code.size(self._length), self._lanes
        held, bound, keys = (code.stack(each, lanes) for each in ("i64", f"i{self._bits}", f"i{self._bits}"))
        code.store(code.value(0), held)
        code.store(code.constant(-1, f"i{self._bits}"), bound)

        def candidates(at: Index, count: int) -> tuple[Value, Value]:
            x = code.load(row, storage_of(self._dtype), at, count)
            x = code.compare("ne", x, code.constant(0, x.element)) if self._dtype == BOOL else x
            key = elements.apply(code, self._key, {self._element: x})
            is_running = code.compare("ule", key, code.load(bound, key.element))
            return key, code.binary("and", is_running, is_wanted(x)) if is_wanted else is_running

        whole = code.size(self._length // lanes * lanes)
        with code.loop(0, whole, lanes) as start:
            vector, are_kept = candidates(start, lanes)
            mask = code.convert("zext", code.convert("bitcast", are_kept, f"i{lanes}", 1), "i64")
            with code.when(code.compare("ne", mask, 0)):
                code.store(vector, keys)
                first, rest = code.load(held, "i64"), [mask]
                stop = first + code.intrinsic("ctpop", mask)
                with code.loop(first, stop, carry=rest) as place:
                    lane = code.call("llvm.cttz.i64", "i64", 1, rest[0], code.constant(1, "i1"))
                    code.store(self._joined(code.load(keys, vector.element, lane), lane + start), self._entries, place)
                    rest[0] = code.binary("and", rest[0], rest[0] - 1)
                code.store(stop, held)
                with code.when(code.compare("sgt", stop, code.size(self._room))):
                    self._cut_back(held, bound)
        count = [code.load(held, "i64")]
        with code.loop(whole, length, carry=count) as at:
            key, is_kept = candidates(at, 1)
            code.store(self._joined(key, at), self._entries, count[0])
            count[0] += code.convert("zext", is_kept, "i64")
        code.store(code.convert("trunc", count[0], "i32"), self._pivots)
        code.store(code.value(0), self._depth)
        code.store(code.value(0), self._sorted)
        return code.value(code.minimum(count[0], code.size(self._count)))

    def position(self, place: Index) -> Value:
        """Return the position in the row of the element at a place. Places must be asked for in order, from 0."""
        code = self._code
        with code.when(code.compare("sge", place, code.load(self._sorted, "i64"))):
            with code.forever() as (_, leave):
                depth = code.load(self._depth, "i64")
                stop = code.convert("zext", code.load(self._pivots, "i32", depth), "i64")
                leave.when(code.compare("sle", stop - place, _SHORT_RUN))
                code.store(code.convert("trunc", self._partition(place, stop), "i32"), self._pivots, depth + 1)
                code.store(depth + 1, self._depth)
            depth = code.load(self._depth, "i64")
            stop = code.convert("zext", code.load(self._pivots, "i32", depth), "i64")
            self._insert_each(place, stop)
            code.store(stop + 1, self._sorted)
            code.store(depth - 1, self._depth)
        return code.convert("zext", code.convert("trunc", self._at(place), f"i{self._bits}"), "i64")

    def _at(self, place: Index) -> Value:
        return self._code.load(self._entries, self._entry, place)

    def _joined(self, key: Value, position: Index) -> Value:
        code = self._code
        high = code.binary("shl", code.convert("zext", key, self._entry), code.constant(self._bits, self._entry))
        return code.binary("or", high, code.convert("zext", code.value(position), self._entry))

    def _cut_back(self, held: Value, bound: Value) -> None:
        """Keep the first entries, in any order, and lower the bound to just below the key of the last of those."""
        code, low, high = self._code, self._code.stack("i64", 1), self._code.stack("i64", 1)
        last = code.size(dims.maximum(self._count - 1, 0))
        code.store(code.value(0), low)
        code.store(code.load(held, "i64"), high)
        with code.forever() as (_, leave):
            start, stop = code.load(low, "i64"), code.load(high, "i64")
            pivot = self._partition(start, stop)
            leave.when(code.compare("eq", pivot, last))
            is_before = code.compare("slt", pivot, last)
            code.store(code.select(is_before, pivot + 1, start), low)
            code.store(code.select(is_before, stop, pivot), high)
        code.store(code.value(last + 1), held)
        key = code.binary("lshr", self._at(last), code.constant(self._bits, self._entry))
        key = code.convert("trunc", key, f"i{self._bits}")
        code.store(code.intrinsic("usub.sat", key, code.constant(1, key.element)), bound)

    def _partition(self, start: Index, stop: Value) -> Value:
        """Move the entries that are below a pivot before it, and the rest after. Returns the pivot's place.

        It has no branch, since the comparisons cannot be foreseen. A hash picks the pivot, so sorted rows are no worse.
        """
        code, entries, last = self._code, self._entries, stop - 1
        noise = code.binary("xor", code.convert("trunc", self._at(last), "i64"), code.value(start + stop))
        fraction = code.binary("lshr", code.binary("mul", noise, code.value(_SCRAMBLER)), code.value(32))
        chosen = code.binary("lshr", code.value(fraction * (stop - start)), code.value(32)) + start
        pivot, middle = self._at(chosen), [code.value(start)]
        code.store(self._at(last), entries, chosen)
        with code.loop(start, last, carry=middle) as place:
            entry = self._at(place)
            code.store(self._at(middle[0]), entries, place)
            code.store(entry, entries, middle[0])
            middle[0] += code.convert("zext", code.compare("ult", entry, pivot), "i64")
        code.store(self._at(middle[0]), entries, last)
        code.store(pivot, entries, middle[0])
        return middle[0]

    def _insert_each(self, start: Index, stop: Value) -> None:
        """Sort a short run. Each entry passes along all before it, leaving the lesser of each pair, with no branch."""
        code = self._code
        with code.loop(start + 1, stop) as end:
            greater = [self._at(end)]
            with code.loop(start, end, carry=greater) as place:
                pair = self._at(place), greater[0]
                code.store(code.intrinsic("umin", *pair), self._entries, place)
                greater[0] = code.intrinsic("umax", *pair)
            code.store(greater[0], self._entries, end)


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
