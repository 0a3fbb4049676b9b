"""Copies memory on the pool's threads, since one core cannot keep up with the link to a discrete GPU."""

from __future__ import annotations

import functools

import numpy as np

from ulna.ir.scalar.dtypes import INT64, Array
from ulna.native.aligned import aligned_zeros
from ulna.native.cpu import Baseline
from ulna.native.ir_builder import Function
from ulna.native.jit import Library, object_code
from ulna.native.pool import shared_pool
from ulna.native.scheduler import LINE_WORDS, JobField

_TASK_BYTES = 2**16
_LINE_BYTES = 64
_TARGET, _SOURCE, _BYTES, _TASKS = range(4)
"""Places in the job's table."""


class Copier:
    """Copies arrays as a job of one step. One thread at a time may call it."""

    def __init__(self, threads: int) -> None:
        self._pool, self._threads = shared_pool(), threads
        self._table = np.zeros(_TASKS + 1, INT64)
        self._library = _library()
        self._step = np.array([self._library.addresses[0], 0, _TASKS, False], INT64)
        self._claims = aligned_zeros(8 * LINE_WORDS * threads)
        job = self._pool.new_job()
        job[JobField.STEPS], job[JobField.STEP_COUNT] = self._step.ctypes.data, 1
        job[JobField.TABLE], job[JobField.THREADS] = self._table.ctypes.data, threads
        job[JobField.CLAIMS], job[JobField.CLAIM_WORDS] = self._claims.ctypes.data, LINE_WORDS
        self._run = self._pool.runner(job)

    def __call__(self, target: Array, source: Array) -> None:
        """Copy one array to another. Both are contiguous, of one size, and apart."""
        if self._pool.threads < self._threads:
            self._pool.grow(self._threads)
        self._table[_BYTES], self._table[_TASKS] = source.nbytes, -(-source.nbytes // _TASK_BYTES)
        self._run(target, source)


@functools.cache
def _library() -> Library:
    """Compile the task that copies. It has non-temporal stores, which made 19 MB reach an H100 a quarter sooner."""
    code = Function(["ptr", "ptr", "i64", "ptr"])
    table, _, task, _ = code.parameters
    start = task * _TASK_BYTES
    target, source = (code.offset(code.load(table, "ptr", place), "i8", start) for place in (_TARGET, _SOURCE))
    size = code.minimum(code.load(table, "i64", _BYTES) - start, _TASK_BYTES)
    first = code.minimum((_LINE_BYTES - code.convert("ptrtoint", target, "i64") % _LINE_BYTES) % _LINE_BYTES, size)
    last = size - (size - first) % _LINE_BYTES
    with code.loop(first, last, _LINE_BYTES) as at:
        line = code.load(code.offset(source, "i8", at), "i64", lanes=_LINE_BYTES // 8)
        code.do(f"store {line}, {code.offset(target, 'i8', at)}, align {_LINE_BYTES}, !nontemporal !{{i32 1}}")
    for at, count in ((0, first), (last, size - last)):
        code.call("memcpy", "ptr", 1, code.offset(target, "i8", at), code.offset(source, "i8", at), code.value(count))
    code.do("fence seq_cst")
    return Library(object_code([code], Baseline()))
