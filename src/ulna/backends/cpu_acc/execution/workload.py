"""A partition as native code, and the memory in which it runs.

Kernels find every address and dynamic size in one table of 64-bit words. The workload decides what each place in
the table means; a working memory has its own table, which it fills in when shapes or the caller's arrays change.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ulna import interruption
from ulna.backend import Span, Step, content_key
from ulna.backends.chunks import effort_of, stretches
from ulna.backends.cpu_acc.codegen.frame import Routine
from ulna.backends.cpu_acc.target.isa import Isa
from ulna.compiler.arena import plan_arena
from ulna.compiler.fusion.kernels import Buffer, Kernel, Program
from ulna.compiler.fusion.lifetimes import phases_of, temporary_lives
from ulna.errors import InputError
from ulna.ir import dims
from ulna.ir.checks import IndexCheck
from ulna.ir.dims import Dim, Formula, Sizes
from ulna.ir.scalar.dtypes import INT32, INT64, UINT8, Array
from ulna.native.aligned import ALIGNMENT, aligned_copy, aligned_zeros
from ulna.native.jit import Library
from ulna.native.pool import shared_pool
from ulna.native.scheduler import ALL_TASKS, LINE_WORDS, JobField, StepField

_STRETCH_EFFORT = 2**31
"""For each thread: a twentieth of a second on a desktop's core, and half a second on a small board's."""


class CpuWorkload:
    def __init__(self, program: Program, written: Iterable[Routine], isa: Isa, threads: int) -> None:
        """`written` may be lazy: the first routines are then compiled while the later ones are written."""
        compiled, kept = itertools.tee(written)
        self._library = Library((routine.code for routine in compiled), isa, threads=threads)
        routines = list(kept)
        self.steps = [
            Step(r.name, k.sources, k.operations, k.bytes, k.product_type, k.overhead)
            for k, r in zip(program.kernels, routines, strict=True)
        ]
        self.effort = sum(map(effort_of, self.steps))
        tasks = [_tasks(kernel, routine) for kernel, routine in zip(program.kernels, routines, strict=True)]
        self.threads = min(threads, max((dims.bounds(count)[1] for count in tasks), default=1)) or 1

        ports = (*program.inputs, *program.outputs)
        meanings: dict[Hashable, None] = dict.fromkeys(
            [*ports, *tasks, *(a for r in routines for a in r.code.arguments)]
        )
        place_of = {meaning: place for place, meaning in enumerate(meanings)}
        self._constants, offsets = _gather_constants(each for each in meanings if isinstance(each, Buffer))
        self._numbers = np.array([each if isinstance(each, int) else 0 for each in meanings], INT64)
        self._weights = [(place_of[each], at, at + dims.bounds(each.bytes)[1]) for each, at in offsets.items()]
        self._shared: dict[int, Array] = {}
        """By place, the weights that are not in its own block."""
        self.sizes = [(place, each) for each, place in place_of.items() if isinstance(each, Formula)]
        self.checks = [(place, each) for each, place in place_of.items() if isinstance(each, IndexCheck)]

        phases = phases_of(program.kernels)
        arena = plan_arena(temporary_lives(program, phases), ALIGNMENT)
        self.temporaries = [
            (place_of[buffer], offset) for buffer, offset in arena.offsets.items() if buffer in place_of
        ]
        self.arena_bytes = arena.size
        self.scratch_bytes = dims.round_up(
            reduce(dims.maximum, {0, *(r.code.scratch_bytes for r in routines)}), ALIGNMENT
        )

        self._places = [np.array([place_of[each] for each in routine.code.arguments], INT32) for routine in routines]
        waits = [phase != before for phase, before in zip(phases, [0, *phases], strict=False)]
        self._schedule = [place_of[count] for count in tasks], waits
        self._locate()

    def _locate(self) -> None:
        """Fills in the addresses. Nothing else in a workload depends on the process."""
        self.pool = shared_pool()
        self.table, base = self._numbers.copy(), self._constants.ctypes.data
        for place, start, _ in self._weights:
            self.table[place] = base + start
        columns = self._library.addresses, [each.ctypes.data for each in self._places], *self._schedule
        self.step_records = np.array(list(zip(*columns, strict=True)), INT64)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("pool", "table", "step_records")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._locate()

    def weights(self) -> dict[Hashable, Array]:
        arrays = (*(self._constants[start:stop] for _, start, stop in self._weights), *self._shared.values())
        return {(CpuWorkload, content_key(array)): array for array in arrays}

    def share_weights(self, held: Mapping[Hashable, Array]) -> None:
        own = {place: self._constants[start:stop] for place, start, stop in self._weights}
        found = {place: held.get((CpuWorkload, content_key(array))) for place, array in own.items()}
        # The rest are copied too, since a view would keep the whole block.
        self._shared = {place: aligned_copy(own[place]) if x is None else x for place, x in found.items()}
        self._constants, self._weights = np.empty(0, UINT8), []
        for place, array in self._shared.items():
            self.table[place] = array.ctypes.data

    def working_bytes(self, sizes: Sizes) -> int:
        return sizes(self.arena_bytes) + self.threads * sizes(self.scratch_bytes)

    def new_memory(self) -> CpuMemory:
        return CpuMemory(self)


def _gather_constants(buffers: Iterable[Buffer]) -> tuple[Array, dict[Buffer, int]]:
    """One block in the order of use, which suits prefetchers and huge pages, and each buffer's offset in it."""
    arrays = {buffer: buffer.array for buffer in buffers if buffer.array is not None}
    offsets, size = {}, 0
    for buffer, array in arrays.items():
        offsets[buffer] = size
        size += -(-array.nbytes // ALIGNMENT) * ALIGNMENT
    block = aligned_zeros(size)
    while arrays:
        buffer, array = arrays.popitem()
        copy = block[offsets[buffer] :][: array.nbytes].view(array.dtype).reshape(array.shape)
        copy[...] = array
        # The elements are the same, and the old array is freed at once, so packed weights are never held twice.
        object.__setattr__(buffer, "array", copy)
    return block, offsets


def _tasks(kernel: Kernel, routine: Routine) -> Dim:
    """None if the kernel has no elements, so that templates need not think of that."""
    return routine.tasks * dims.minimum(dims.product(kernel.shape), 1)


class _Stretch(NamedTuple):
    """What one native call does."""

    steps: range
    tasks: range = range(ALL_TASKS)


class CpuMemory:
    def __init__(self, workload: CpuWorkload) -> None:
        self._workload = workload
        self._table = workload.table.copy()
        self._sizes: Sizes | None = None
        self._block = np.empty(0, UINT8)
        self._faults = np.zeros(len(workload.checks), INT64)
        for i, (place, _) in enumerate(workload.checks):
            self._table[place] = self._faults[i:].ctypes.data
        claim_words = (len(workload.steps) // LINE_WORDS + 1) * LINE_WORDS
        self._claims = aligned_zeros(8 * claim_words * workload.threads)
        self._job = job = workload.pool.new_job()
        job[JobField.FAULTS], job[JobField.FAULT_COUNT] = self._faults.ctypes.data, len(self._faults)
        job[JobField.TABLE], job[JobField.THREADS] = self._table.ctypes.data, workload.threads
        job[JobField.CLAIMS], job[JobField.CLAIM_WORDS] = self._claims.ctypes.data, claim_words
        self._run = workload.pool.runner(job)
        self._stretches: list[_Stretch] = []
        """Empty if the work is short. The job is then aimed at all of it, once for each shape."""

    def execute(self, sizes: Sizes, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        workload = self._workload
        if sizes is not self._sizes:
            self._bind(sizes)
        if workload.pool.threads < workload.threads:
            workload.pool.grow(workload.threads)
        if self._stretches:
            for stretch in self._stretches:
                interruption.checkpoint()
                self._aim(stretch)
                if self._run(*inputs, *outputs):
                    raise self._fault(sizes)
        elif self._run(*inputs, *outputs):
            raise self._fault(sizes)

    def time_steps(self, sizes: Sizes, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Span]:
        """With a native call for each step, or for each part of a long one."""
        self._bind(sizes)
        self._sizes = None  # since the job will be left aimed at one step
        self._workload.pool.grow(self._workload.threads)
        starts, seconds = dict[int, float](), [0.0] * len(self._workload.steps)
        for steps, tasks in self._stretches or [_Stretch(range(len(seconds)))]:
            interruption.checkpoint()
            for step in steps:
                self._aim(_Stretch(range(step, step + 1), tasks))
                start = time.perf_counter()
                if self._run(*inputs, *outputs):
                    raise self._fault(sizes)
                seconds[step] += time.perf_counter() - start
                starts.setdefault(step, start)
        return list(map(Span, starts.values(), seconds))

    def _fault(self, sizes: Sizes) -> InputError:
        position = int(np.flatnonzero(self._faults)[0])
        return self._workload.checks[position][1].error(int(self._faults[position]), sizes)

    def _bind(self, sizes: Sizes) -> None:
        workload = self._workload
        self._sizes = None
        arena_bytes, scratch_bytes = sizes(workload.arena_bytes), sizes(workload.scratch_bytes)
        needed = workload.working_bytes(sizes)
        if needed > self._block.size:
            self._block = np.empty(0, UINT8)  # frees the old block first
            self._block = aligned_zeros(needed)
        base = self._block.ctypes.data
        for place, formula in workload.sizes:
            self._table[place] = sizes.as_int64(formula)
        for place, offset in workload.temporaries:
            self._table[place] = base + sizes(offset)
        self._job[JobField.SCRATCH], self._job[JobField.SCRATCH_BYTES] = base + arena_bytes, scratch_bytes
        self._stretches = list(self._cut(sizes)) if sizes(workload.effort) > _STRETCH_EFFORT * workload.threads else []
        self._aim(_Stretch(range(len(workload.steps))))
        self._sizes = sizes

    def _cut(self, sizes: Sizes) -> Iterator[_Stretch]:
        workload = self._workload
        efforts, most = [sizes(effort_of(step)) for step in workload.steps], _STRETCH_EFFORT * workload.threads
        for steps in stretches(efforts, most):
            tasks = int(self._table[workload.step_records[steps.start, StepField.TASKS]])
            if efforts[steps.start] <= most or not tasks:
                yield _Stretch(steps)
            else:
                count = workload.threads * max(1, tasks * _STRETCH_EFFORT // efforts[steps.start])
                yield from (_Stretch(steps, range(first, first + count)) for first in range(0, tasks, count))

    def _aim(self, stretch: _Stretch) -> None:
        job, steps = self._job, stretch.steps
        job[JobField.STEPS], job[JobField.STEP_COUNT] = (
            self._workload.step_records[steps.start :].ctypes.data,
            len(steps),
        )
        job[JobField.FIRST_TASK], job[JobField.STOP_TASK] = stretch.tasks.start, stretch.tasks.stop
