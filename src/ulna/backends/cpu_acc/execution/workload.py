"""An executable that is linked into this process, and the memory in which it runs.

Each working memory has a table of its own, which it fills in when shapes or the caller's arrays change.
"""

from __future__ import annotations

import struct
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ulna import interruption
from ulna.backend import Span, content_key
from ulna.backends.chunks import chunks_of, effort_of
from ulna.compiled.cpu_acc import CpuExecutable, SizeField
from ulna.errors import InputError
from ulna.ir.dims import Sizes, require_int64
from ulna.ir.scalar.dtypes import INT64, UINT8, Array
from ulna.ir.size_program import interpreted
from ulna.native.aligned import aligned_copy, aligned_zeros
from ulna.native.jit import Library, ObjectCode
from ulna.native.pool import shared_pool
from ulna.native.scheduler import ALL_TASKS, LINE_WORDS, JobField, StepField
from ulna.native.sizes import table_filler, words_evaluator

_CHUNK_EFFORT = 2**31
"""For each thread: a twentieth of a second on a desktop's core, and half a second on a small board's."""

_GROWTH = 1.25
"""A block that is outgrown grows by at least this factor, or each decoded token would pay for all its pages anew."""

_FIELDS = struct.Struct(f"{SizeField.WORDS.value}q")
_TEAM, _TEAM_START = struct.Struct("3q"), 8 * JobField.THREADS
"""A job's threads, its scratch and the size of that."""


class Layout(NamedTuple):
    """What one shape needs. `threads` leaves out those that no step has a task for."""

    arena_bytes: int
    scratch_bytes: int
    threads: int
    is_long: bool
    words: bytes | tuple[int, ...]
    """The size program's results: as int64, unless that overflowed on the way."""


class CpuWorkload:
    def __init__(self, executable: CpuExecutable, threads: int) -> None:
        self.steps, self.checks, self.threads, self.pool = executable.steps, executable.checks, threads, shared_pool()
        self._library = Library(ObjectCode(executable.objects, executable.functions))
        self.temporaries, self.word_count = executable.temporaries, len(executable.sizes.results) - SizeField.WORDS
        self._program, self._evaluate = executable.sizes, words_evaluator(executable.sizes)
        self._thread_count = {executable.thread_count: threads}

        self._arguments = arguments = executable.arguments
        self.step_records = np.empty((len(self.steps), len(StepField)), INT64)
        self.step_records[:, StepField.KERNEL] = self._library.addresses
        self.step_records[:, StepField.PLACES :] = executable.schedule
        self.step_records[:, StepField.PLACES] *= arguments.itemsize
        self.step_records[:, StepField.PLACES] += arguments.ctypes.data
        self.records_address = self.step_records.ctypes.data

        self.table, self._weights = executable.table.copy(), dict(executable.weights)
        self.table[[*self._weights]] = [array.ctypes.data for array in self._weights.values()]
        self.counters = np.zeros(len(executable.counters), INT64)
        for i, place in enumerate(executable.counters):
            self.table[place] = self.counters[i:].ctypes.data

    def weights(self) -> dict[Hashable, Array]:
        return {(CpuWorkload, content_key(array)): array for array in self._weights.values()}

    def share_weights(self, held: Mapping[Hashable, Array]) -> None:
        for place, own in self._weights.items():
            found = held.get((CpuWorkload, content_key(own)))
            # The rest are copied too, since a view would keep the whole block.
            self._weights[place] = aligned_copy(own) if found is None else found
            self.table[place] = self._weights[place].ctypes.data

    def layout(self, sizes: Sizes) -> Layout:
        """Evaluate the size program, once for each shape."""
        layout: Layout | None = sizes.derived.get(self._evaluate)
        if layout is None:
            values = [*map((sizes.values | self._thread_count).__getitem__, self._program.symbols)]
            native = self._evaluate(*values)
            words = native if isinstance(native, bytes) else interpreted(self._program)(values)
            fields = _FIELDS.unpack_from(words) if isinstance(words, bytes) else words[: SizeField.WORDS]
            arena_bytes, scratch_bytes, effort, most_tasks = fields
            threads = min(self.threads, most_tasks)
            layout = Layout(arena_bytes, scratch_bytes, threads, effort > _CHUNK_EFFORT * threads, words)
            sizes.derived[self._evaluate] = layout
        return layout

    def working_bytes(self, sizes: Sizes) -> int:
        layout = self.layout(sizes)
        return layout.arena_bytes + layout.threads * layout.scratch_bytes

    def new_memory(self) -> CpuMemory:
        return CpuMemory(self)


class _Chunk(NamedTuple):
    """What one native call does."""

    steps: range
    tasks: range = range(ALL_TASKS)


class CpuMemory:
    def __init__(self, workload: CpuWorkload) -> None:
        self._workload = workload
        self._table = workload.table.copy()
        words = self._table[len(self._table) - workload.word_count :]
        self._fill = table_filler(
            np.array([words.ctypes.data, SizeField.WORDS, words.size, workload.temporaries], INT64)
        )
        self._sizes: Sizes | None = None
        self._threads = 1
        self._block, self._base = np.empty(0, UINT8), 0
        self._faults = np.zeros(len(workload.checks), INT64)
        for i, (place, _) in enumerate(workload.checks):
            self._table[place] = self._faults[i:].ctypes.data
        claim_words = (len(workload.steps) // LINE_WORDS + 1) * LINE_WORDS
        self._claims = aligned_zeros(8 * claim_words * workload.threads)
        self._job = job = workload.pool.new_job()
        job[JobField.FAULTS], job[JobField.FAULT_COUNT] = self._faults.ctypes.data, len(self._faults)
        job[JobField.TABLE] = self._table.ctypes.data
        job[JobField.CLAIMS], job[JobField.CLAIM_WORDS] = self._claims.ctypes.data, claim_words
        self._run, self._job_bytes = workload.pool.runner(job), job.data
        self._whole, self._aimed = _Chunk(range(len(workload.steps))), _Chunk(range(-1))
        self._chunks: list[_Chunk] = []
        """Empty if the work is short. The job is then aimed at all of it."""

    def execute(self, sizes: Sizes, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        pool = self._workload.pool
        if sizes is not self._sizes:
            self._bind(sizes)
        if pool.threads < self._threads:
            pool.grow(self._threads)
        if self._chunks:
            for chunk in self._chunks:
                interruption.checkpoint()
                self._aim(chunk)
                if self._run(*inputs, *outputs):
                    raise self._fault(sizes)
        elif self._run(*inputs, *outputs):
            raise self._fault(sizes)

    def time_steps(self, sizes: Sizes, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Span]:
        """Execute with a native call for each step, or for each part of a long one."""
        self._bind(sizes)
        self._sizes = None  # since the job will be left aimed at one step
        self._workload.pool.grow(self._threads)
        starts, seconds = dict[int, float](), [0.0] * len(self._workload.steps)
        for steps, tasks in self._chunks or [self._whole]:
            interruption.checkpoint()
            for step in steps:
                self._aim(_Chunk(range(step, step + 1), tasks))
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
        workload, self._sizes = self._workload, None
        arena_bytes, scratch_bytes, self._threads, is_long, words = workload.layout(sizes)
        needed = arena_bytes + self._threads * scratch_bytes
        if needed > self._block.size or not self._base:
            room = max(needed, int(_GROWTH * self._block.size))
            self._block, self._base = np.empty(0, UINT8), 0  # frees the old block first
            self._block = aligned_zeros(room)
            self._base = self._block.ctypes.data
        if not isinstance(words, bytes):
            words = bytes(_FIELDS.size) + np.array([*map(require_int64, words[SizeField.WORDS :])], INT64).tobytes()
        self._fill(words, self._base)
        _TEAM.pack_into(self._job_bytes, _TEAM_START, self._threads, self._base + arena_bytes, scratch_bytes)
        self._chunks = list(self._cut(sizes)) if is_long else []
        self._aim(self._whole)
        self._sizes = sizes

    def _cut(self, sizes: Sizes) -> Iterator[_Chunk]:
        workload = self._workload
        efforts, most = [sizes(effort_of(step)) for step in workload.steps], _CHUNK_EFFORT * self._threads
        for steps in chunks_of(efforts, most):
            tasks = int(self._table[workload.step_records[steps.start, StepField.TASKS]])
            if efforts[steps.start] <= most or not tasks:
                yield _Chunk(steps)
            else:
                count = self._threads * max(1, tasks * _CHUNK_EFFORT // efforts[steps.start])
                yield from (_Chunk(steps, range(first, first + count)) for first in range(0, tasks, count))

    def _aim(self, chunk: _Chunk) -> None:
        if chunk is not self._aimed:
            job, (steps, tasks), self._aimed = self._job, chunk, _Chunk(range(-1))
            job[JobField.STEPS] = self._workload.records_address + 8 * len(StepField) * steps.start
            job[JobField.STEP_COUNT], job[JobField.FIRST_TASK] = len(steps), tasks.start
            job[JobField.STOP_TASK], self._aimed = tasks.stop, chunk
