"""The driver's own entry points, for the few jobs where pyopencl's wrappers are too slow or not safe across threads."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any, TypeAlias

import pyopencl as cl
from pyopencl import _cl

RawProgram: TypeAlias = _cl._Program


class DriverError(Exception):
    """What `cl.Error` is to a call through pyopencl. `Device.in_use` turns either into a `DeviceError`."""

    def __init__(self, function: str, status: int, detail: str = "") -> None:
        names = {value: name for name, value in vars(cl.status_code).items() if name.isupper()}
        super().__init__(f"{function} failed: {names.get(status, status)} {detail}".strip())


FAILURES = (cl.Error, DriverError)


@functools.cache
def shun_pyopencls_cache() -> None:
    """Making a kernel would unpickle from an unchecked database in the user's home, and fail if that is read-only.

    pyopencl reads `PYOPENCL_NO_CACHE` into this flag when it is imported, which the program may have done already.
    It then writes a Python function for every kernel object and never frees the text, so equal ones are shared here.
    """
    cl._PYOPENCL_NO_CACHE = True
    from pyopencl import invoker

    write = getattr(invoker, "_generate_enqueue_and_set_args_module", None)
    if write is None:
        return
    shared = functools.cache(write)

    def write_once(name: str, passed: int, taken: int, types: Any, *flags: Any) -> Any:
        return (shared if types is None else write)(name, passed, taken, types, *flags)

    invoker._generate_enqueue_and_set_args_module = write_once


@functools.cache
def address_of(function: str) -> int:
    """In the loader that pyopencl is linked to. Its wheels bring their own, and Windows looks up no dependency."""
    library = ctypes.CDLL("OpenCL" if os.name == "nt" else _cl.__file__)
    return ctypes.cast(library[function], ctypes.c_void_p).value or 0


_BUILD = ctypes.CFUNCTYPE(
    ctypes.c_int32, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p
)


def built_program(context: cl.Context, content: str | bytes, options: str) -> RawProgram:
    """From source or from a binary.

    pyopencl's own build has an unchecked cache, and warns of any log, which one thread alone cannot silence.
    """
    (device,) = context.devices
    program = RawProgram(context, content) if isinstance(content, str) else RawProgram(context, [device], [content])
    status = _BUILD(address_of("clBuildProgram"))(program.int_ptr, 0, None, options.encode(), None, None)
    if status:
        lines = str(program.get_build_info(device, cl.program_build_info.LOG)).splitlines()
        raise DriverError("clBuildProgram", status, next((line for line in lines if "error" in line.lower()), ""))
    return program
