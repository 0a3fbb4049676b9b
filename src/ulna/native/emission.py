"""Lets several threads generate machine code at once, which is most of a first load."""

from __future__ import annotations

import ctypes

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
