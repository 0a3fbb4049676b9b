"""Allocations in a device's memory, and copies that are not part of a run."""

from __future__ import annotations

import numpy as np
import pyopencl as cl

from ulna.backends.gpu_acc.opencl.device import Device
from ulna.errors import DeviceError
from ulna.ir.scalar.dtypes import UINT8, Array

MOST_ELEMENTS = 2**31 - 2**16
"""Addresses are 32-bit, and the grid is rounded up."""

SMALLEST_BUFFER = 16
"""OpenCL has no empty buffers, and a kernel may load from the start of an empty tensor and drop the value."""


def require_room(device: Device, size: int, elements: int) -> None:
    if size > device.limits.buffer_bytes or elements > MOST_ELEMENTS:
        limit = f"{device.limits.buffer_bytes} bytes and {MOST_ELEMENTS} elements"
        raise DeviceError(f"these inputs need a tensor of {size} bytes, but on {device.name} one holds at most {limit}")


def allocated(device: Device, size: int, flags: int = cl.mem_flags.READ_WRITE) -> cl.Buffer:
    return cl.Buffer(device.context, flags, max(size, SMALLEST_BUFFER))


def uploaded(device: Device, array: Array, flags: int = cl.mem_flags.READ_WRITE) -> cl.Buffer:
    """Copy an array to a new buffer.

    It uses a write, since with COPY_HOST_PTR a discrete GPU's driver may hold a copy on the host.
    """
    content = bytes_of(np.ascontiguousarray(array))
    if content.size < SMALLEST_BUFFER:
        content = np.concatenate([content, np.zeros(SMALLEST_BUFFER - content.size, UINT8)])
    buffer = allocated(device, content.size, flags)
    cl.enqueue_copy(device.queue, buffer, content).wait()
    return buffer


def download(device: Device, buffer: cl.Buffer, target: Array) -> Array:
    """Fills `target`, which is contiguous, and gives it back."""
    if target.size:
        cl.enqueue_copy(device.queue, bytes_of(target), buffer)
    return target


def bytes_of(array: Array) -> Array:
    """View a contiguous array as bytes. The buffer protocol cannot describe every type, bfloat16 for one."""
    return array.reshape(-1).view(UINT8)
