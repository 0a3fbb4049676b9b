"""Size formulas as a flat program of integer instructions, which native code can run for each new shape."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeAlias

import numpy as np

from ulna.ir import dims
from ulna.ir.dims import Atom, Dim, Formula, Symbol
from ulna.ir.scalar.dtypes import INT32, INT64, Array


class Opcode(IntEnum):
    """The last four are the functions of `dims` with those names."""

    ADD = 0
    MUL = 1
    LESS = 2
    DIV = 3
    MIN = 4
    MAX = 5
    BROADCAST = 6


_MEANINGS: dict[int, Callable[[int, int], int]] = {
    Opcode.ADD: operator.add,
    Opcode.MUL: operator.mul,
    Opcode.LESS: lambda a, b: int(a < b),
    **{Opcode[name.upper()]: function for name, function in dims.ON_NUMBERS.items()},
}


@dataclass(frozen=True)
class SizeProgram:
    """The registers hold the symbols' values, then the constants, and then the result of each instruction in turn."""

    symbols: tuple[Symbol, ...]
    constants: tuple[int, ...]
    instructions: Array
    """Rows of an `Opcode` and two registers."""
    results: Array
    """The registers to give."""


Evaluate: TypeAlias = Callable[[Sequence[int]], tuple[int, ...]]
"""From the values of a program's symbols to its results."""


def interpreted(program: SizeProgram) -> Evaluate:
    """Evaluate a program in Python, where nothing overflows."""

    def evaluate(values: Sequence[int]) -> tuple[int, ...]:
        registers = [*values, *program.constants]
        for opcode, a, b in program.instructions.tolist():
            registers.append(_MEANINGS[opcode](registers[a], registers[b]))
        return tuple(registers[each] for each in program.results.tolist())

    return evaluate


@dataclass(frozen=True, eq=False)
class Result:
    """The value of an instruction."""

    opcode: Opcode
    operands: tuple[Operand, Operand]


Operand: TypeAlias = int | Symbol | Result


class SizeAssembler:
    """Writes a program in which each distinct part of a formula is computed once."""

    def __init__(self) -> None:
        self._instructions: dict[tuple[Opcode, Operand, Operand], Result] = {}
        self._values: dict[Atom | Formula, Operand] = {}

    def apply(self, opcode: Opcode, *operands: Operand) -> Operand:
        """Combine the operands from left to right."""
        return functools.reduce(functools.partial(self._instruction, opcode), operands)

    def value(self, dim: Dim) -> Operand:
        if isinstance(dim, Formula) and dim not in self._values:
            for call in dims.calls_in(dim, self._values):
                self._values[call] = self.apply(Opcode[call.function.upper()], *map(self._sum, call.arguments))
        return self._sum(dim)

    def finish(self, results: Iterable[Operand], symbols: Sequence[Symbol] | None = None) -> SizeProgram:
        """Number the registers. By default the symbols are those that the program uses."""
        results, instructions = list(results), list(self._instructions.values())
        used = dict.fromkeys([*results, *(operand for each in instructions for operand in each.operands)])
        symbols = [each for each in used if isinstance(each, Symbol)] if symbols is None else symbols
        constants = [each for each in used if isinstance(each, int)]
        registers = {each: number for number, each in enumerate([*symbols, *constants, *instructions])}
        rows = [(each.opcode, *map(registers.__getitem__, each.operands)) for each in instructions]
        table, wanted = np.array(rows, INT32).reshape(-1, 3), np.array([registers[each] for each in results], INT64)
        return SizeProgram(tuple(symbols), tuple(constants), table, wanted)

    def _instruction(self, opcode: Opcode, a: Operand, b: Operand) -> Operand:
        if isinstance(a, int) and isinstance(b, int):
            return _MEANINGS[opcode](a, b)
        if (opcode, b) in ((Opcode.ADD, 0), (Opcode.MUL, 1)):
            return a
        return self._instructions.setdefault((opcode, a, b), Result(opcode, (a, b)))

    def _sum(self, dim: Dim) -> Operand:
        """Return a formula whose calls have all been written."""
        if not isinstance(dim, Formula):
            return int(dim)
        if dim not in self._values:
            factors = ([*map(self._atom, atoms), coefficient] for atoms, coefficient in dim.terms.items())
            self._values[dim] = self.apply(Opcode.ADD, *(self.apply(Opcode.MUL, *each) for each in factors))
        return self._values[dim]

    def _atom(self, atom: Atom) -> Operand:
        return atom if isinstance(atom, Symbol) else self._values[atom]
