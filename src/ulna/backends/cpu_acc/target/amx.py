"""Intel's AMX: eight *tile registers* of 16 rows by 64 bytes, and a unit that multiplies them.

Four hold 32 by 32 sums, two the left operand's rows, and two the right operand. A panel of 32 columns is already laid
out as the unit wants it: 16 steps of either half are one register. Sums leave the registers only by way of memory.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ulna.backends.cpu_acc.target.isa import Dot
from ulna.native.ir_builder import Function, Index, Value

ROWS = 16
SIDE = 2 * ROWS
"""Of the square of sums."""

ROW_BYTES = 64
_LEFT, _RIGHT = 4, 6
"""The first register of each operand. The sums come before them."""

_QUARTERS = tuple(enumerate(itertools.product(range(2), repeat=2)))


class TileUnit:
    """The instructions. A kernel must `configure` the unit first, since other code on its thread may have done so."""

    def __init__(self, code: Function) -> None:
        self._code = code

    def configure(self) -> None:
        code, palette = self._code, [1, *[0] * 15]
        fields = [*palette, *[ROW_BYTES, 0] * 8, *[0] * 16, *[ROWS] * 8, *[0] * 8]
        record = code.stack("i8", len(fields))
        code.store(Value(f"<{', '.join(f'i8 {each}' for each in fields)}>", "i8", len(fields)), record)
        code.call("llvm.x86.ldtilecfg", "void", 1, record)

    def release(self) -> None:
        """Spare the system the saving of the registers, when the thread next sleeps."""
        self._code.call("llvm.x86.tilerelease", "void", 1)

    def zero(self, register: int) -> None:
        self._code.call("llvm.x86.tilezero", "void", 1, self._number(register))

    def load(self, register: int, address: Value, stride: Index, *, is_kept: bool = True) -> None:
        """Load a register. Unless its data `is_kept`, that leaves the first-level cache before any other."""
        name = "llvm.x86.tileloadd64" if is_kept else "llvm.x86.tileloaddt164"
        self._code.call(name, "void", 1, self._number(register), address, self._code.value(stride))

    def store(self, register: int, address: Value, stride: Index) -> None:
        self._code.call("llvm.x86.tilestored64", "void", 1, self._number(register), address, self._code.value(stride))

    def multiply(self, dot: Dot, sums: int, left: int, right: int) -> None:
        kind = "bf16ps" if dot.group == 2 else "bssd" if dot.left.kind == "i" else "busd"
        self._code.call(f"llvm.x86.tdp{kind}", "void", 1, *map(self._number, (sums, left, right)))

    def _number(self, register: int) -> Value:
        return self._code.constant(register, "i8")


@contextlib.contextmanager
def configured(code: Function) -> Iterator[None]:
    unit = TileUnit(code)
    unit.configure()
    yield
    unit.release()


class Matrix(NamedTuple):
    """Words in memory, with so many bytes from one row to the next."""

    address: Value
    stride: Index
    is_kept: bool = True


class Square:
    """The 32 by 32 sums, in the unit's registers."""

    def __init__(self, code: Function, dot: Dot) -> None:
        self._code, self._dot, self._unit = code, dot, TileUnit(code)

    def start(self, row: Value | None = None) -> None:
        """Start each row of the sums from these 32 words, or from zero."""
        for register, (_, across) in _QUARTERS:
            if row is None:
                self._unit.zero(register)
            else:
                self._unit.load(register, self._code.offset(row, "i32", across * ROWS), 0)

    def advance(self, left: Matrix, right: Matrix) -> None:
        """Add 16 steps: 32 rows of 16 words on the left, and 16 rows of 32 on the right."""
        for register, (down, across) in _QUARTERS:
            # Each load comes just before its first use, when the product that last read its register has had most time.
            if not across:
                self._unit.load(_LEFT + down, self._quarter(left, down, 0), left.stride, is_kept=left.is_kept)
            if not down:
                self._unit.load(_RIGHT + across, self._quarter(right, 0, across), right.stride, is_kept=right.is_kept)
            self._unit.multiply(self._dot, register, _LEFT + down, _RIGHT + across)

    def store(self, sums: Matrix) -> None:
        for register, (down, across) in _QUARTERS:
            self._unit.store(register, self._quarter(sums, down, across), sums.stride)

    def _quarter(self, matrix: Matrix, down: int, across: int) -> Value:
        return self._code.offset(matrix.address, "i8", down * ROWS * matrix.stride + across * ROW_BYTES)
