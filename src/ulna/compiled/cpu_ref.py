"""A partition that is compiled for CpuRef: primitives that pass arrays to each other through numbered slots."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ulna.backend import Step
from ulna.ir.dims import Dim, Shape
from ulna.ir.ops import Op
from ulna.ir.scalar.dtypes import Array


class Instruction(NamedTuple):
    """One primitive, whose result fills the next slot."""

    op: Op
    operands: tuple[int, ...]
    shape: Shape
    bytes: Dim
    """The memory that its result takes."""
    releases: tuple[int, ...]
    """The slots that nothing reads afterwards."""


@dataclass(frozen=True, eq=False)
class RefExecutable:
    """The slots are numbered in this order: the inputs, the constants, and the result of each instruction."""

    input_count: int
    constants: tuple[Array, ...]
    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]
    steps: tuple[Step, ...]
    """One for each instruction."""
