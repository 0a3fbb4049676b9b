"""Zero-copy import: the caller's arrays as tensor handles, on a device that can compute in them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import pyopencl as cl

from ulna.backends.gpu_acc.opencl.buffers import bytes_of
from ulna.backends.gpu_acc.opencl.device import DeviceLimits
from ulna.ir.scalar.dtypes import UINT8, Array

_LEAST_BYTES = 2**20
"""The driver pins the pages anew for each run, which for a small array takes longer than copying it."""

_LINE_BYTES = 64
"""Intel's driver copies an array that ends within a cache line. No aligned vector can pass the end of one, either."""

_imported: dict[object, range] = {}
"""The addresses of the imported arrays. OpenCL leaves undefined what two buffers over the same memory do."""
_lock = threading.Lock()


def may_import(array: Array, limits: DeviceLimits) -> bool:
    """Say whether the device can compute in an array.

    A read-only array may lie in pages that a driver cannot pin, or would write back to.
    """
    return (
        array.nbytes >= _LEAST_BYTES
        and limits.in_place_alignment > 0
        and array.ctypes.data % limits.in_place_alignment == 0
        and array.nbytes % _LINE_BYTES == 0
        and array.flags.writeable
    )


@contextlib.contextmanager
def imported(queue: cl.CommandQueue, array: Array, *, is_output: bool) -> Iterator[cl.Buffer | None]:
    """Give a buffer over the array, or None if some of it is imported already.

    The block must leave the queue finished.
    """
    token, start, stop = object(), array.ctypes.data, array.ctypes.data + array.nbytes
    try:
        with _lock:
            if all(stop <= each.start or each.stop <= start for each in _imported.values()):
                _imported[token] = range(start, stop)
        if token not in _imported:
            yield None
            return
        access = cl.mem_flags.READ_WRITE if is_output else cl.mem_flags.READ_ONLY
        buffer = cl.Buffer(queue.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=bytes_of(array))
        try:
            yield buffer
            if is_output:
                _hand_back(queue, buffer)
        finally:
            buffer.release()
    finally:
        with _lock:
            _imported.pop(token, None)


def _hand_back(queue: cl.CommandQueue, buffer: cl.Buffer) -> None:
    """Bring an imported array up to date, which only a map obliges the driver to do."""
    try:
        mapping: Any = cl.enqueue_map_buffer(queue, buffer, cl.map_flags.READ, 0, (buffer.size,), UINT8)[0].base
        mapping.release(queue)
    finally:
        queue.finish()
