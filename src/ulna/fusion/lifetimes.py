"""Which kernels may run at the same time, and so how long each temporary buffer must live."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.fusion.kernels import Buffer, Kernel, Program
from ulna.memory import Life


def phases_of(kernels: Sequence[Kernel]) -> list[int]:
    """Numbers runs of kernels in which none reads what another writes."""
    phases: list[int] = []
    phase, written = 0, set[Buffer]()
    for kernel in kernels:
        if not written.isdisjoint(kernel.reads):
            phase, written = phase + 1, set()
        written.add(kernel.target.buffer)
        phases.append(phase)
    return phases


def temporary_lives(program: Program, phases: Sequence[int]) -> dict[Buffer, Life]:
    ports = {*program.inputs, *program.outputs}
    lives: dict[Buffer, Life] = {}
    for kernel, phase in zip(program.kernels, phases, strict=True):
        for buffer in (*kernel.reads, kernel.target.buffer):
            if buffer.array is None and buffer not in ports:
                lives[buffer] = Life(buffer.bytes, lives[buffer].first if buffer in lives else phase, phase)
    return lives
