"""A stand-in for AMX's instructions, in plain vector code, so that all the code round them can run on any CPU."""

import dataclasses

from ulna.backends.cpu_acc.target import amx
from ulna.backends.cpu_acc.target.isa import ISAS, runnable_isas


def stand_in_isa():
    """AMX's choices of dots and tiles, in instructions that any CPU has."""
    dots = {name: dataclasses.replace(getattr(ISAS["amx"], name), intrinsic="") for name in ("tiled_dot", "bfloat_dot")}
    return dataclasses.replace(ISAS[runnable_isas()[-1]], name="amx-stand-in", lanes=16, registers=32, **dots)


class PlainTileUnit:
    def __init__(self, code):
        self._code, self._registers = code, code.stack("i32", 8 * 16 * 16)

    def configure(self):
        pass

    def release(self):
        pass

    def _row(self, register, row):
        return self._code.offset(self._registers, "i32", (register * amx.ROWS + row) * 16)

    def zero(self, register):
        self._code.store(self._code.constant(0, "i32", 16 * amx.ROWS), self._row(register, 0))

    def load(self, register, address, stride, *, is_kept=True):
        with self._code.loop(0, amx.ROWS) as row:
            self._code.store(self._code.load(address, "i8", row * stride, 64), self._row(register, row))

    def store(self, register, address, stride):
        with self._code.loop(0, amx.ROWS) as row:
            self._code.store(self._code.load(self._row(register, row), "i8", 0, 64), address, row * stride)

    def multiply(self, dot, sums, left, right):
        code, is_float = self._code, dot.group == 2
        total, (add, multiply) = ("float", ("fadd", "fmul")) if is_float else ("i32", ("add", "mul"))

        def member(words, number, dtype):
            bits = 32 // dot.group
            top = code.binary("shl", words, code.constant(32 - bits * (number + 1), "i32"))
            if is_float:
                return code.convert("bitcast", code.binary("and", top, code.constant(-(2**16), "i32")), "float")
            return code.binary("ashr" if dtype.kind == "i" else "lshr", top, code.constant(32 - bits, "i32"))

        with code.loop(0, amx.ROWS) as row, code.loop(0, amx.ROWS) as step:
            a, b = code.load(self._row(left, row), "i32", step), code.load(self._row(right, step), "i32", 0, 16)
            line = code.load(self._row(sums, row), total, 0, 16)
            for i in range(dot.group):
                line = code.binary(add, line, code.binary(multiply, member(a, i, dot.left), member(b, i, dot.right)))
            code.store(line, self._row(sums, row))
