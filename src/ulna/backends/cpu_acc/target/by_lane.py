"""The inner loop of a product on Arm, whose multiplies pick their left operand from a lane.

Arm has no multiply that broadcasts from memory. So in each *round* a tile loads a vector of steps from each of its
rows, and holds those while the right operand streams past them.

The Cortex-A53 and A55 run instructions in order, and LLVM leaves each load just before its first use. So the order is
fixed here: a register of the right operand is loaded again as soon as its last multiply is written. Big cores reorder
anyway. The forms of load are those that llvm-mca's models of the two cores overlap best with multiplies.
"""

from __future__ import annotations

from collections.abc import Sequence

from ulna.backends.cpu_acc.codegen.frame import Frame
from ulna.backends.cpu_acc.target import dots
from ulna.backends.cpu_acc.target.isa import Dot, Isa
from ulna.backends.cpu_acc.target.neon import LANES
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.ir.scalar.dtypes import INT16
from ulna.native.ir_builder import Index, Value

_BURST = 4
"""The registers that one `ld1` fills."""

_FEW_ROWS = 2
"""With so few there is about a load for each multiply, and single ones would fill a big core's decoders."""


def _takes_bursts(isa: Isa, dot: Dot) -> bool:
    """Tell whether a full tile loads in bursts.

    A 16-bit lane must be in one of the first 16 registers, and LLVM cannot fit both that and runs of four.
    """
    return isa.loads_in_bursts and dot.group == 1


def _has_room_for_bursts(isa: Isa, sums: int, rows: int) -> bool:
    return sums + rows + 2 * _BURST <= isa.registers


def unrolled_steps(isa: Isa, dot: Dot, sums: int, rows: int, steps: Dim) -> int:
    """Choose how many steps a loop takes. Where loads come in bursts, its own instructions cost as much as those."""
    is_long = _takes_bursts(isa, dot) and _has_room_for_bursts(isa, sums, rows)
    lengths = (4 * LANES, 2 * LANES) if is_long else ()
    return next((each for each in lengths if dims.exact_quotient(steps, each) is not None), LANES)


def streaming_registers(isa: Isa, dot: Dot) -> int:
    """Count the registers that the right operand needs: those in use, and as many on their way.

    A dot of matrices needs as many again, to put rows together.
    """
    return 2 * (_BURST if _takes_bursts(isa, dot) else dot.height)


def advance(
    code: Frame, dot: Dot, sums: list[Value], rows: Sequence[Value], right: Value, at: Index, steps: int
) -> None:
    """Add steps to a tile's `sums`, from word `at` of its `rows`. It reads only that many words of each."""
    if dot.height == 2:
        left = [code.resized(code.load(row, "i32", at, steps), LANES) for row in rows]
        _add_matrices(code, dot, sums, left, right, steps)
        return
    has_room = _has_room_for_bursts(code.isa, len(sums), len(rows))
    is_in_bursts = has_room and (_takes_bursts(code.isa, dot) or len(rows) <= _FEW_ROWS)
    per_step = len(sums) // len(rows) * sums[0].lanes // LANES
    operands = _Operands(code, rows, at, right, steps * per_step, _BURST if is_in_bursts else 1)
    ahead = 4 if has_room and not is_in_bursts else 2
    for first in range(0, steps, LANES):
        taken = min(steps - first, LANES)
        start, stop = first * per_step, (first + taken) * per_step
        left = operands.open_round(taken, stop, ahead)
        for register in range(start, stop):
            last = _multiply(code, dot, sums, left, operands.right[register], register - start)
            if (register + 1) % operands.size == 0 or register == stop - 1:
                _keep_order(code, last)
                operands.load_right(stop)


class _Operands:
    """Loads a tile's operands: a vector of each row for each round, and `count` registers of the right in order."""

    def __init__(self, code: Frame, rows: Sequence[Value], at: Index, right: Value, count: int, size: int) -> None:
        """`size` is how many registers of the right operand each load fills."""
        self._code, self._rows, self._address, self._count, self.size = code, rows, right, count, size
        self.right: list[Value] = []
        self._places = [_opaque(code, right)]
        """The address of every fourth register of the right operand."""
        # With one offset for all the rows, no load need also step a pointer, which a little core would wait for.
        self._row_offset = _opaque(code, code.value(4 * at))
        with code.at_entry():  # offsets in registers keep LLVM from merging two loads into an `ldp`
            self._offsets = [_opaque(code, code.value(4 * LANES * i)) for i in range(_BURST if size == 1 else 0)]

    def open_round(self, steps: int, stop: int, ahead: int) -> list[Value]:
        """Load a round's rows, and return them. The first `ahead` loads of the right operand are written with them.

        The round's addresses are worked out between the rows' loads, with which they can issue.
        """
        code, start, left = self._code, len(self.right), []
        self.load_right(stop)
        for r, row in enumerate(self._rows, 1):
            left.append(code.resized(code.load(_indexed(code, row, self._row_offset), "i32", 0, steps), LANES))
            _keep_order(code, left[-1])
            self._locate(stop if r == len(self._rows) else min(start + r * _BURST, stop))
        if stop < self._count:
            self._row_offset = _opaque(code, self._row_offset + 4 * LANES)
            _keep_order(code, self._row_offset)
        for _ in range(ahead - 1):
            self.load_right(stop)
        return left

    def _locate(self, register: int) -> None:
        """Work out the addresses up to that of a register."""
        while (first := len(self._places) * _BURST) <= min(register, self._count - 1):
            self._places.append(_opaque(self._code, self._code.offset(self._address, "i32", first * LANES)))

    def load_right(self, stop: int) -> None:
        """Write the right operand's next load, unless its registers before `stop` are all loaded."""
        code, first = self._code, len(self.right)
        count = min(self.size, stop - first)
        if count == 0:
            return
        place = self._places[first // _BURST]
        if self._offsets:
            place = _indexed(code, place, self._offsets[first % _BURST])
        if count == 1:
            self.right.append(code.load(place, "i32", 0, LANES))
        else:
            registers = f"{{{', '.join(['<4 x i32>'] * count)}}}"
            burst = code.call(f"llvm.aarch64.neon.ld1x{count}.v4i32.p0", registers, 1, place)
            self.right += [code.emit("i32", LANES, f"extractvalue {burst}, {i}") for i in range(count)]
        _keep_order(code, self.right[-1])


def _multiply(code: Frame, dot: Dot, sums: list[Value], left: Sequence[Value], weights: Value, register: int) -> Value:
    """Write the multiplies of one of a round's registers of the right operand, and return the last one's result."""
    vectors, total = len(sums) // len(left), sums[0]
    is_widening = dot.right == INT16
    element, lanes = ("i16", 2 * LANES) if is_widening else (total.element, total.lanes)
    pieces = code.pieces(code.convert("bitcast", weights, element, lanes), total.lanes)  # for smlal and smlal2
    for number, piece in enumerate(pieces, register * len(pieces)):
        lane, v = divmod(number, vectors)
        for r, i in enumerate(range(v, len(sums), vectors)):
            x = code.shuffle(code.convert("bitcast", left[r], element, lanes), [lane] * total.lanes)
            if is_widening:
                sums[i] = code.binary("add", sums[i], code.call(dot.intrinsic, "i32", LANES, piece, x))
            else:
                sums[i] = dots.dot(code, dot, sums[i], piece, x)
    return sums[i]


def _indexed(code: Frame, address: Value, offset: Value) -> Value:
    return code.emit("ptr", 1, f"getelementptr i8, {address}, {offset}")


def _opaque(code: Frame, x: Value) -> Value:
    """Hide from LLVM how a value was made, at no cost."""
    return code.emit(x.element, 1, f'call {x.type} asm "", "=r,0"({x}) nounwind memory(none)')


def _keep_order(code: Frame, x: Value) -> None:
    """Have `x` computed by here, and let LLVM's schedulers move nothing across. It makes no instruction."""
    code.declarations["llvm.fake.use"] = "declare void @llvm.fake.use(...)"
    code.do(f"call void (...) @llvm.fake.use({x})")


def _add_matrices(code: Frame, dot: Dot, sums: list[Value], left: list[Value], right: Value, steps: int) -> None:
    """Add steps to `interleaved` sums with `smmla` or `bfmmla`, which take two steps of two rows by two columns."""
    vectors = len(sums) // len(left)
    for step in range(0, steps, 2):
        pairs = [_halves(code, upper, lower, step // 2) for upper, lower in zip(left[::2], left[1::2], strict=True)]
        for column_pair in range(2 * vectors):
            v, half = divmod(column_pair, 2)
            weights = code.load(right, "i32", (step * vectors + column_pair) * LANES, LANES)
            for p, pair in enumerate(pairs):
                i = (2 * p + half) * vectors + v
                sums[i] = dots.dot(code, dot, sums[i], pair, weights)


def interleaved(code: Frame, sums: Sequence[Value], vectors: int) -> list[Value]:
    """Turn each two rows of four sums into two squares of two by two. Doing it again undoes it."""
    return [
        _halves(code, sums[upper + v], sums[upper + vectors + v], half)
        for upper in range(0, len(sums), 2 * vectors)
        for half in (0, 1)
        for v in range(vectors)
    ]


def _halves(code: Frame, a: Value, b: Value, half: int) -> Value:
    first, second = (code.convert("bitcast", each, "i64", 2) for each in (a, b))
    return code.convert("bitcast", code.shuffle(first, [half, 2 + half], second), a.element, LANES)
