"""Evaluates size programs in native code, since every decoded token is a new shape."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np

from ulna.ir import dims
from ulna.ir.scalar.dtypes import INT64, Array
from ulna.ir.size_program import Evaluate, Opcode, SizeProgram, interpreted
from ulna.native.cpu import Baseline
from ulna.native.ir_builder import Function
from ulna.native.jit import Library, object_code


def evaluator(program: SizeProgram) -> Evaluate:
    """Evaluate a program in int64. A shape for which that overflows is left to Python, so the results are exact."""
    exactly = interpreted(program)
    if not all(map(dims.fits_int64, program.constants)):
        return exactly
    (_, run), instructions = _interpreter(), np.ascontiguousarray(program.instructions)
    address, count, first = instructions.ctypes.data, len(instructions), len(program.symbols) + len(program.constants)
    blank = np.zeros(first + count, INT64)
    blank[len(program.symbols) : first] = program.constants

    def evaluate(values: Sequence[int], _instructions: Array = instructions) -> Array:
        registers = blank.copy()
        try:
            registers[: len(values)] = values
        except OverflowError:
            return exactly(values)
        start = ctypes.addressof(ctypes.c_char.from_buffer(registers.data))  # far quicker than `ctypes.data`
        return exactly(values) if run(address, count, start, first) else registers[program.results]

    return evaluate


@functools.cache
def _interpreter() -> tuple[Library, Callable[[int, int, int, int], int]]:
    library = Library(object_code([_interpreter_function()], Baseline()))
    return library, ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 5)(library.addresses[0])


def _interpreter_function() -> Function:
    """`i64 run(i32* instructions, i64 count, i64* registers, i64 first)`, which is not 0 if something overflowed."""
    code = Function(["ptr", "i64", "ptr", "i64"])
    instructions, count, registers, first = code.parameters
    overflows = [code.constant(0, "i1")]
    with code.loop(0, count, carry=overflows) as i:
        opcode, *numbers = (code.convert("zext", code.load(instructions, "i32", 3 * i + n), "i64") for n in range(3))
        a, b = (code.load(registers, "i64", number) for number in numbers)
        wide_a, wide_b = (code.convert("sext", each, "i128") for each in (a, b))
        narrow = {
            Opcode.LESS: code.convert("zext", code.compare("slt", a, b), "i64"),
            Opcode.DIV: code.constant(0, "i64"),
            Opcode.MIN: code.intrinsic("smin", a, b),
            Opcode.MAX: code.intrinsic("smax", a, b),
            Opcode.BROADCAST: code.select(code.compare("eq", a, 1), b, a),
        }
        results = {Opcode.MUL: code.binary("mul", wide_a, wide_b)}
        results.update((each, code.convert("sext", value, "i128")) for each, value in narrow.items())
        exact = code.binary("add", wide_a, wide_b)
        for each, value in results.items():
            exact = code.select(code.compare("eq", opcode, int(each)), value, exact)
        result = code.convert("trunc", exact, "i64")
        code.store(result, registers, first + i)
        is_least = code.compare("eq", a, -(2**63))  # whose quotient by -1 would trap
        is_lost = code.binary("or", is_least, code.compare("ne", code.convert("sext", result, "i128"), exact))
        overflows[0] = code.binary("or", overflows[0], is_lost)
        is_division = code.binary("and", code.compare("eq", opcode, int(Opcode.DIV)), code.compare("ne", b, 0))
        with code.when(code.select(is_least, code.constant(0, "i1"), is_division)):
            remainder = code.binary("srem", a, b)
            has_other_sign = code.compare("slt", code.binary("xor", remainder, b), 0)
            rounds_up = code.binary("and", code.compare("ne", remainder, 0), has_other_sign)
            code.store(code.binary("sdiv", a, b) - code.convert("zext", rounds_up, "i64"), registers, first + i)
    code.result = code.convert("zext", overflows[0], "i64")
    return code
