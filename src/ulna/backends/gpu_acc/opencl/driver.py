"""Programs and kernels, made through the driver's own OpenCL 1.2 entry points.

pyopencl's would not do. Its builds and kernels unpickle from an unchecked cache in the user's home, it generates a
Python function for each kernel and never frees the text, and it warns of any build log.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import math
import struct
import sys
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int32, c_size_t, c_ssize_t, c_uint32, c_void_p
from typing import Any

import numpy as np
import pyopencl as cl

from ulna.native.windows.linking import dependency_with

_TYPES = {"i": c_int32, "u": c_uint32, "z": c_size_t, "p": c_void_p}
_SIGNATURES = {
    "clCreateContext": "p pupppp",
    "clCreateProgramWithSource": "p puppp",
    "clCreateProgramWithBinary": "p puppppp",
    "clBuildProgram": "i pupppp",
    "clGetProgramBuildInfo": "i ppuzpp",
    "clGetProgramInfo": "i puzpp",
    "clReleaseProgram": "i p",
    "clCreateKernel": "p ppp",
    "clGetKernelWorkGroupInfo": "i ppuzpp",
    "clSetKernelArg": "i puzp",
    "clEnqueueNDRangeKernel": "i ppupppupp",
    "clReleaseKernel": "i p",
}
"""The types of each function's result and of its parameters, as letters of `_TYPES`."""

_SLOW = {
    "clCreateContext",
    "clCreateProgramWithSource",
    "clCreateProgramWithBinary",
    "clBuildProgram",
    "clGetProgramInfo",
    "clEnqueueNDRangeKernel",
}
"""Only these release the GIL. Each is long, or may wait for another thread's build.

To take it back from a busy thread would cost the others far more than they take.
"""


class DriverError(Exception):
    """A failed call to the driver, as `cl.Error` is through pyopencl. `Device.in_use` makes either a `DeviceError`."""

    def __init__(self, function: str, status: int, detail: str = "") -> None:
        names = {value: name for name, value in vars(cl.status_code).items() if name.isupper()}
        super().__init__(f"{function} failed: {names.get(status, status)} {detail}".strip())


FAILURES = (cl.Error, DriverError)


@functools.cache
def address_of(function: str) -> int:
    """Find an entry point in the loader that pyopencl is linked to.

    Its wheels bring their own loader, and Windows looks up no name in a library's dependencies.
    """
    module = inspect.getfile(cl.Context)
    library = dependency_with(function, module) if sys.platform == "win32" else ctypes.CDLL(module)
    return ctypes.cast(library[function], c_void_p).value or 0


@functools.cache
def _entry_point(name: str) -> Any:
    result, *parameters = (_TYPES[letter] for letter in _SIGNATURES[name].replace(" ", ""))
    return (ctypes.CFUNCTYPE if name in _SLOW else ctypes.PYFUNCTYPE)(result, *parameters)(address_of(name))


def _call(name: str, *arguments: object) -> None:
    if status := _entry_point(name)(*arguments):
        raise DriverError(name, status)


def new_context(device: cl.Device) -> cl.Context:
    """Make a context, while other threads go on."""
    status = c_int32()
    made = _entry_point("clCreateContext")(None, 1, byref(c_void_p(device.int_ptr)), None, None, byref(status))
    if status.value:
        raise DriverError("clCreateContext", status.value)
    return cl.Context.from_int_ptr(c_ssize_t(made).value, retain=False)


class _Handle:
    """Owns the reference that one of the `clCreate` functions returns."""

    int_ptr = 0

    def __init__(self, create: str, release: str, *arguments: object) -> None:
        status, self._release = c_int32(), _entry_point(release)  # the module's names may go first, at exit
        self.int_ptr = _entry_point(create)(*arguments, byref(status))
        if status.value:
            raise DriverError(create, status.value)

    def __del__(self) -> None:
        if self.int_ptr:
            self._release(self.int_ptr)


class ClProgram(_Handle):
    """A program for a context's one device, built from source or from a binary."""

    def __init__(self, context: cl.Context, content: str | bytes, options: str) -> None:
        (device,) = context.devices
        data = content.encode() if isinstance(content, str) else content
        start, length = byref(c_char_p(data)), byref(c_size_t(len(data)))
        if isinstance(content, str):
            super().__init__("clCreateProgramWithSource", "clReleaseProgram", context.int_ptr, 1, start, length)
        else:
            devices = byref(c_void_p(device.int_ptr))
            arguments = context.int_ptr, 1, devices, length, start, byref(c_int32())
            super().__init__("clCreateProgramWithBinary", "clReleaseProgram", *arguments)
        if status := _entry_point("clBuildProgram")(self.int_ptr, 0, None, options.encode(), None, None):
            errors = (line for line in self._log(device).splitlines() if "error" in line.lower())
            raise DriverError("clBuildProgram", status, next(errors, ""))

    def _log(self, device: cl.Device) -> str:
        query = functools.partial(_call, "clGetProgramBuildInfo", self.int_ptr, device.int_ptr)
        size = c_size_t()
        query(cl.program_build_info.LOG, 0, None, byref(size))
        text = ctypes.create_string_buffer(size.value + 1)
        query(cl.program_build_info.LOG, len(text), text, None)
        return text.value.decode(errors="replace")

    def binary(self) -> bytes:
        """Return the driver's binary, which is empty if it keeps none."""
        query, size = functools.partial(_call, "clGetProgramInfo", self.int_ptr), c_size_t()
        query(cl.program_info.BINARY_SIZES, ctypes.sizeof(size), byref(size), None)
        content = ctypes.create_string_buffer(size.value)
        if size.value:
            targets = (c_void_p * 1)(ctypes.addressof(content))
            query(cl.program_info.BINARIES, ctypes.sizeof(targets), targets, None)
        return content.raw


class ClKernel(_Handle):
    """A kernel with arguments of its own, which one thread at a time may set. It keeps no buffer alive."""

    def __init__(self, program: ClProgram, name: str) -> None:
        super().__init__("clCreateKernel", "clReleaseKernel", program.int_ptr, name.encode())

    def set_argument(self, position: int, value: cl.Buffer | np.generic) -> None:
        content = value.tobytes() if isinstance(value, np.generic) else struct.pack("P", value.int_ptr)
        _call("clSetKernelArg", self.int_ptr, position, len(content), content)

    def group_sizes(self, device: cl.Device) -> tuple[int, int]:
        """Return the largest group that the driver allows it, and the one that its source requires, or 0."""
        allowed, required, info = c_size_t(), (c_size_t * 3)(), cl.kernel_work_group_info
        query = functools.partial(_call, "clGetKernelWorkGroupInfo", self.int_ptr, device.int_ptr)
        query(info.WORK_GROUP_SIZE, ctypes.sizeof(allowed), byref(allowed), None)
        query(info.COMPILE_WORK_GROUP_SIZE, ctypes.sizeof(required), required, None)
        return allowed.value, math.prod(required)

    def enqueue(self, queue: cl.CommandQueue, grid: Sequence[int], group: Sequence[int]) -> cl.Event:
        sizes, event = c_size_t * len(grid), c_ssize_t()  # pyopencl takes a pointer as a signed number
        launch = queue.int_ptr, self.int_ptr, len(grid), None, sizes(*grid), sizes(*group)
        _call("clEnqueueNDRangeKernel", *launch, 0, None, byref(event))
        return cl.Event.from_int_ptr(event.value, retain=False)
