"""Intel's AMX: eight *tile registers* of 16 rows by 64 bytes, and a unit that multiplies them.

Four hold 32 by 32 sums, two the left operand's rows, and two the right operand. A panel of 32 columns is already laid
out as the unit wants it: 16 steps of either half are one register. Sums leave the registers only by way of memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

from ulna.backends.cpu_acc.target.isa import Dot
from ulna.native.ir_builder import Function, Index, Value

ROWS = 16
SIDE = 2 * ROWS
"""Of the square of sums."""

_ROW_BYTES = 64
_LEFT, _RIGHT = 4, 6
"""The first register of each operand. The sums come before them."""


class TileUnit:
    """The instructions. A kernel must `configure` the unit first, since other code on its thread may have done so."""

    def __init__(self, code: Function) -> None:
        self._code = code

    def configure(self) -> None:
        code, palette = self._code, [1, *[0] * 15]
        fields = [*palette, *[_ROW_BYTES, 0] * 8, *[0] * 16, *[ROWS] * 8, *[0] * 8]
        record = code.stack("i8", len(fields))
        code.store(Value(f"<{', '.join(f'i8 {each}' for each in fields)}>", "i8", len(fields)), record)
        code.call("llvm.x86.ldtilecfg", "void", 1, record)

    def release(self) -> None:
        """Spare the system the saving of the registers, when the thread next sleeps."""
        self._code.call("llvm.x86.tilerelease", "void", 1)

    def load(self, register: int, address: Value, stride: Index) -> None:
        self._code.call("llvm.x86.tileloadd64", "void", 1, self._number(register), address, self._code.value(stride))

    def store(self, register: int, address: Value, stride: Index) -> None:
        self._code.call("llvm.x86.tilestored64", "void", 1, self._number(register), address, self._code.value(stride))

    def multiply(self, dot: Dot, sums: int, left: int, right: int) -> None:
        kind = "bf16ps" if dot.group == 2 else "bssd" if dot.left.kind == "i" else "busd"
        self._code.call(f"llvm.x86.tdp{kind}", "void", 1, *map(self._number, (sums, left, right)))

    def _number(self, register: int) -> Value:
        return self._code.constant(register, "i8")


def multiply(
    code: Function,
    unit: TileUnit,
    dot: Dot,
    left: tuple[Value, Index],
    right: Value,
    steps: Index,
    sums: Value,
    meanwhile: Callable[[Index], None],
) -> None:
    """Multiply 32 rows, given by their start and their stride in bytes, by a panel, and leave `[32][32]` in `sums`.

    The sums start from the row of words before the panel. `meanwhile` is called for every 16 steps, with the first.
    """
    (rows, stride), step_bytes = left, 4 * SIDE
    quarters = list(enumerate(itertools.product(range(2), repeat=2)))
    for register, (_, half) in quarters:
        unit.load(register, code.offset(right, "i8", half * _ROW_BYTES - step_bytes), 0)
    with code.loop(0, steps, ROWS) as step:
        meanwhile(step)
        for register, (down, across) in quarters:
            # Each load comes just before its first use, when the product that last read its register has had most time.
            if not across:
                unit.load(_LEFT + down, code.offset(rows, "i8", down * ROWS * stride + 4 * step), stride)
            if not down:
                unit.load(
                    _RIGHT + across, code.offset(right, "i8", step * step_bytes + across * _ROW_BYTES), step_bytes
                )
            unit.multiply(dot, register, _LEFT + down, _RIGHT + across)
    for register, (down, across) in quarters:
        unit.store(register, code.offset(sums, "i8", down * ROWS * step_bytes + across * _ROW_BYTES), step_bytes)
