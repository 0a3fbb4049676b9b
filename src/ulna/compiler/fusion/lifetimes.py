"""Which kernels may run at the same time, and so how long each temporary buffer must live."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ulna.compiler.arena import Life
from ulna.compiler.fusion.kernels import Buffer, Kernel, Program


def phases_of(kernels: Sequence[Kernel]) -> list[int]:
    """Number runs of kernels in which none reads what another writes."""
    phases: list[int] = []
    phase, written, read = 0, set[Buffer](), set[Buffer]()
    for kernel in kernels:
        reads = kernel.reads
        if not written.isdisjoint(reads) or kernel.target.buffer in read:
            phase, written, read = phase + 1, set(), set()
        written.add(kernel.target.buffer)
        read.update(reads)
        phases.append(phase)
    return phases


def temporary_lives(program: Program, phases: Sequence[int]) -> dict[Buffer, Life]:
    uses = ((*kernel.reads, kernel.target.buffer) for kernel in program.kernels)
    return lives_of(zip(phases, uses, strict=True), (*program.inputs, *program.outputs))


def lives_of(uses: Iterable[tuple[int, Iterable[Buffer]]], ports: Iterable[Buffer]) -> dict[Buffer, Life]:
    """Find each buffer's life from those in use at each moment, in order. Constants and `ports` are left out."""
    lasting = set(ports)
    lives: dict[Buffer, Life] = {}
    for moment, buffers in uses:
        for buffer in buffers:
            if buffer.array is None and buffer not in lasting:
                lives[buffer] = Life(buffer.bytes, lives[buffer].first if buffer in lives else moment, moment)
    return lives
