"""The process's worker threads, which every CpuAcc workload shares."""

from __future__ import annotations

import ctypes
import os
import platform
import threading

import numpy as np

from ulna.backends.cpu_acc import walker
from ulna.backends.cpu_acc.blocks import aligned_zeros
from ulna.backends.cpu_acc.isa import ISAS
from ulna.backends.cpu_acc.jit import Library
from ulna.backends.cpu_acc.walker import LINE_WORDS, PoolField, WorkerField
from ulna.errors import DeviceError

_MOST_THREADS = 256

# Python's own threads and locks are portable, and need no GIL.
_allocate_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire_lock = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_start_thread = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyThread_start_new_thread", ctypes.pythonapi)
)


class Pool:
    def __init__(self) -> None:
        pause = "llvm.x86.sse2.pause" if platform.machine() == "x86_64" else ""
        names = ("PyThread_acquire_lock", "PyThread_release_lock")
        imports = {name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0 for name in names}
        self._library = Library(
            [walker.caller_function(pause), walker.worker_function(pause)], ISAS["portable"], imports
        )
        self._run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(self._library.addresses[0])
        self._words = aligned_zeros(8 * (PoolField.WORKERS + _MOST_THREADS * LINE_WORDS)).view(np.uint64)
        self._address = self._words.ctypes.data
        self._forget_workers()
        os.register_at_fork(after_in_child=self._forget_workers)
        # Workers may still be spinning while the interpreter exits, so their code and memory are never freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _forget_workers(self) -> None:
        """A forked child has none of its parent's threads."""
        self._words[:] = 0
        self._threads = 1
        self._growing = threading.Lock()

    def run(self, job: int, threads: int) -> None:
        """Runs the job at this address, with the GIL released."""
        if threads > self._threads:
            self._grow(threads)
        self._run(self._address, job)

    def _grow(self, threads: int) -> None:
        with self._growing:
            while self._threads < threads:
                worker = self._words[PoolField.WORKERS + self._threads * LINE_WORDS :]
                lock = _allocate_lock()
                _acquire_lock(lock, 1)  # so that the worker blocks on it, until a caller releases it
                worker[WorkerField.LOCK], worker[WorkerField.POOL] = lock, self._address
                worker[WorkerField.NUMBER] = self._threads
                if _start_thread(self._library.addresses[1], worker.ctypes.data) == -1:
                    raise DeviceError(f"the system allows only {self._threads} threads; ask for no more")
                self._threads += 1


_pool: Pool | None = None
_starting = threading.Lock()


def shared_pool() -> Pool:
    global _pool
    with _starting:
        _pool = _pool or Pool()
    return _pool
