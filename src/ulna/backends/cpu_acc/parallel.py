"""Lets several threads generate machine code at once, which is most of a first load."""

from __future__ import annotations

import contextlib
import ctypes
import queue
import threading
from collections.abc import Callable, Iterable

import llvmlite.binding as llvm
from llvmlite.binding import ffi


def emit_object(machine: llvm.TargetMachine, module: llvm.ModuleRef) -> bytes:
    """As `machine.emit_object`, but without the lock that llvmlite holds round every call.

    LLVM needs none while each thread has a context and a machine of its own, so the caller must share neither.
    """
    emit = getattr(ffi.lib.LLVMPY_TargetMachineEmitToMemory, "_cfn", None)
    if emit is None:  # another version of llvmlite, with which threads take turns
        return bytes(machine.emit_object(module))
    with ffi.OutputString() as complaint:
        buffer = emit(machine, module, 1, complaint)
        if not buffer:
            raise RuntimeError(str(complaint))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def compile_all(compile_one: Callable[[str], bytes], sources: Iterable[str], threads: int) -> list[bytes]:
    """Helpers compile while the caller is still writing later sources, and then it joins in.

    It does everything if no helper can start, whereas an executor refuses all work once the main thread has ended.
    """
    waiting = queue.SimpleQueue[tuple[int, str] | None]()
    objects: dict[int, bytes] = {}
    errors: list[BaseException] = []
    helpers: list[threading.Thread] = []

    def work() -> None:
        try:
            while (item := waiting.get()) and not errors:
                objects[item[0]] = compile_one(item[1])
        except BaseException as error:
            errors.append(error)

    try:
        for number, source in enumerate(sources):
            waiting.put((number, source))
            if 0 < number < threads:
                with contextlib.suppress(RuntimeError):
                    helper = threading.Thread(target=work, name="ulna-compiler")
                    helper.start()
                    helpers.append(helper)
    except BaseException as error:
        errors.append(error)
    for _ in range(threads):
        waiting.put(None)
    work()
    for helper in helpers:
        helper.join()
    if errors:
        raise errors[0]
    return [objects[number] for number in range(len(objects))]
