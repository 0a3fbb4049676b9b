"""All that Ulna uses of llvmlite, CPython and NumPy beyond their documented Python interfaces.

Each has a test that fails when it moves, and pyproject.toml caps each package at the last release known to have it.
llvmlite is imported only when it is used, since CpuRef needs none of it.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import llvmlite.binding as llvm

ARRAY_DATA_OFFSET = object.__basicsize__
"""Where a NumPy array's object holds the address of its elements: first after the header, as `PyArray_DATA` has it."""


def llvm_lock() -> AbstractContextManager[object]:
    """Return the reentrant lock that llvmlite holds round every call."""
    from llvmlite.binding import ffi

    lock: AbstractContextManager[object] = ffi.lib._lock
    return lock


def emit_object(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> bytes:
    """Generate machine code as `machine.emit_object` does, but without llvmlite's lock, so threads can do so at once.

    LLVM needs no lock while each thread has a context and a machine of its own, so the caller must share neither.
    Only the long call releases the GIL, since it can take 5 ms to get that back from a busy thread.
    """
    from llvmlite.binding import ffi

    def holding_gil(name: str, result: type[Any] | None) -> Any:
        address = ctypes.cast(getattr(ffi.lib, name)._cfn, ctypes.c_void_p).value
        return ctypes.PYFUNCTYPE(result, ctypes.c_void_p)(address or 0)

    complaint = ctypes.c_char_p()
    buffer = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, ctypes.byref(complaint))
    if not buffer:
        raise RuntimeError((complaint.value or b"").decode())
    try:
        start = holding_gil("LLVMPY_GetBufferStart", ctypes.c_void_p)(buffer)
        return ctypes.string_at(start, holding_gil("LLVMPY_GetBufferSize", ctypes.c_size_t)(buffer))
    finally:
        holding_gil("LLVMPY_DisposeMemoryBuffer", None)(buffer)


def before_joining_threads(function: Callable[[], None]) -> None:
    """Have a function called as Python exits, before it waits for its threads. `atexit` comes after that wait.

    The last to be registered is called first. `concurrent.futures` waits for its workers by the same means.
    """
    threading._register_atexit(function)  # type: ignore[attr-defined]


def never_free(thing: object) -> None:
    """Keep an object alive even while the interpreter exits, by a reference that is never given back."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
