"""Tensors that stay in a device's memory between runs."""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Callable

import numpy as np

from ulna.backends.gpu_acc.opencl import buffers
from ulna.backends.gpu_acc.opencl.device import Device, abandon_after_fork
from ulna.ir.scalar.dtypes import Array, DType

_KEPT_ROOMS = 32
_KEPT_BYTES = 2**28
"""The most that a space keeps for reuse, unless two runs' results are more."""

_KEPT_RUNS = 64
"""A room is kept only while one of so many runs has had it, so that one large result does not stay for good."""


class _Room:
    """A buffer, and the last resident that had it. It is free once that is gone, so no finalizer has to say so."""

    def __init__(self, device: Device, size: int) -> None:
        abandon_after_fork(self)
        self.buffer, self.size = buffers.allocated(device, size), size
        self.tenant: Callable[[], GpuResident | None] = lambda: None
        self.turn = 0
        """The number of the allocation that last gave it out."""


class GpuResident:
    def __init__(self, device: Device, room: _Room, shape: tuple[int, ...], dtype: DType) -> None:
        self._device, self.room, self.shape, self.dtype = device, room, shape, dtype
        room.tenant = weakref.ref(self)

    @property
    def space(self) -> GpuSpace:
        """Not the one that allocated it, whose spare rooms should go with their model."""
        return GpuSpace(self._device)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> Array:
        with self._device.in_use():
            return buffers.download(self._device, self.room.buffer, np.empty(self.shape, self.dtype))


class GpuSpace:
    """Equal to any other of the same context. Drivers are slow to allocate, so it reuses its latest rooms."""

    def __init__(self, device: Device, results: int = 1) -> None:
        """A run allocates so many `results`."""
        self._device, self._least_kept = device, 2 * results
        self._turn, self._turns_kept = 0, _KEPT_RUNS * results
        self._rooms: list[_Room] = []
        """In the order in which they were last given out."""
        self._lock = threading.Lock()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GpuSpace) and other._device.context is self._device.context

    @property
    def name(self) -> str:
        return self._device.name

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> GpuResident:
        device, elements = self._device, math.prod(shape)
        with device.in_use(), self._lock:
            buffers.require_room(device, elements * dtype.itemsize, elements)
            size = min(_rounded(elements * dtype.itemsize), device.limits.buffer_bytes)
            room = self._free_room(size)
            room.turn = self._turn = self._turn + 1
            while self._rooms[0].turn < self._turn - self._turns_kept:
                del self._rooms[0]
            return GpuResident(device, room, shape, dtype)

    def _free_room(self, size: int) -> _Room:
        rooms = self._rooms
        for position, room in enumerate(rooms):
            if room.size == size and room.tenant() is None:
                rooms.append(rooms.pop(position))
                return room
        rooms.append(_Room(self._device, size))
        while len(rooms) > self._least_kept and (
            len(rooms) > _KEPT_ROOMS or sum(each.size for each in rooms) > _KEPT_BYTES
        ):
            del rooms[0]
        return rooms[-1]


def _rounded(size: int) -> int:
    """Up by an eighth at most, so that a tensor that grows from run to run seldom needs a new room."""
    return size + -size % (1 << max(size.bit_length() - 4, 0))
