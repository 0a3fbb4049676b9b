"""Cuts a long workload into chunks. Python hears of Ctrl-C only between native calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ulna.backend import Step
from ulna.ir.dims import Dim

_OPERATIONS_PER_BYTE = 8
"""What a core or a GPU could have computed while it moved a byte, roughly."""


def effort_of(step: Step) -> Dim:
    return step.operations + _OPERATIONS_PER_BYTE * step.bytes


def chunks_of(efforts: Sequence[int], most: int) -> Iterator[range]:
    """Yield ranges of steps. One is over `most` only if it is a single step."""
    start = total = 0
    for step, effort in enumerate(efforts):
        if step > start and total + effort > most:
            yield range(start, step)
            start, total = step, 0
        total += effort
    yield range(start, len(efforts))
