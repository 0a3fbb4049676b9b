"""A partition that is compiled for CpuAcc.

Kernels hold no address and no dynamic size. They find both in one table of 64-bit words, by their *places* in it. The
first places are for the addresses of the inputs and the outputs.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from ulna.backend import Step
from ulna.ir.checks import IndexCheck
from ulna.ir.dims import Symbol
from ulna.ir.scalar.dtypes import Array
from ulna.ir.size_program import SizeProgram


class SizeField(IntEnum):
    """The results of an executable's size program."""

    ARENA_BYTES = 0
    SCRATCH_BYTES = 1
    """For each thread."""
    EFFORT = 2
    """Of all its steps."""
    MOST_TASKS = 3
    """Of any one step."""
    WORDS = 4
    """From here on, the words that end the table."""


@dataclass(frozen=True)
class CpuExecutable:
    steps: tuple[Step, ...]
    in_place: tuple[tuple[int, int], ...]
    objects: tuple[bytes, ...]
    functions: tuple[str, ...]
    """The name of each step's kernel."""
    arguments: Array
    """The places of all the kernels' arguments, end to end, as int32."""
    schedule: Array
    """For each step: where its arguments start, the place of its count of tasks, and whether it waits for others."""
    table: Array
    """The words that are known already."""
    weights: dict[int, Array]
    """The aligned bytes of each, by its place, in the order of use."""
    checks: tuple[tuple[int, IndexCheck], ...]
    """Each with the place for the address at which a kernel notes a bad index."""
    counters: tuple[int, ...]
    """The places for the addresses of the words that count a workload's random draws."""
    sizes: SizeProgram
    thread_count: Symbol
    """The symbol that stands for it in `sizes`, so that one executable serves any number of threads."""
    temporaries: int
    """How many of the words from `sizes` are offsets in the arena. They come first."""
