"""A partition as OpenCL kernels, and the device memory in which it runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from ulna.backend import BuildError
from ulna.backends.gpu_acc import compiler
from ulna.backends.gpu_acc.device import Device, abandon_after_fork
from ulna.backends.gpu_acc.launches import Grid
from ulna.backends.gpu_acc.source import Routine
from ulna.dims import Formula, Sizes
from ulna.errors import DeviceError
from ulna.fusion.kernels import Buffer, IndexCheck
from ulna.memory import Life, plan_arena
from ulna.scalar.dtypes import INT32, INT64, UINT8, Array

MOST_ELEMENTS = 2**31 - 2**16
"""Addresses are 32-bit, and the grid is rounded up."""

_SMALLEST_BUFFER = 16


@dataclass(frozen=True)
class _Launch:
    """An argument is a constant's memory, the number of a tensor handle, a check, or a size."""

    name: str
    arguments: Sequence[cl.Buffer | int | IndexCheck | Formula]
    grid: Grid


class GpuWorkload:
    """Tensor handles are numbered: the inputs, the outputs, then the slots of the arena.

    Each is an allocation of its own, so no argument needs an offset and the arena may exceed the largest buffer.
    """

    def __init__(
        self, device: Device, inputs: Sequence[Buffer], outputs: Sequence[Buffer], routines: Sequence[Routine]
    ) -> None:
        abandon_after_fork(self)
        self.device = device
        self.steps = [routine.step for routine in routines]
        ports = (*inputs, *outputs)
        lives = _temporary_lives(routines, set(ports))
        slots = [(port.bytes, [port]) for port in ports] + list(plan_arena(lives, _SMALLEST_BUFFER).slots)
        self.handle_bytes = [size for size, _ in slots]
        self.element_counts = {buffer.size for buffer in (*ports, *lives)}
        places: dict[Buffer, cl.Buffer | int] = {each: i for i, (_, tenants) in enumerate(slots) for each in tenants}
        arguments = dict.fromkeys(each for routine in routines for each in routine.code.arguments)
        self.checks = [each for each in arguments if isinstance(each, IndexCheck)]
        with device.in_use():
            try:
                self.program, names = compiler.build(device, [routine.code.text() for routine in routines])
            except compiler.CompileError as error:
                raise BuildError(
                    str(error), frozenset().union(*(self.steps[i].sources for i in error.positions))
                ) from None
            places.update(
                (each, self._upload(each.array))
                for each in arguments
                if isinstance(each, Buffer) and each.array is not None
            )
        self.launches = [
            _Launch(
                name,
                [places[a] if isinstance(a, Buffer) else a for a in routine.code.arguments],
                routine.grid,
            )
            for name, routine in zip(names, routines, strict=True)
        ]

    def _upload(self, array: Array) -> cl.Buffer:
        content = (
            np.ascontiguousarray(array).reshape(-1).view(UINT8) if array.size else np.zeros(_SMALLEST_BUFFER, UINT8)
        )
        return cl.Buffer(self.device.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=content)

    def new_memory(self) -> GpuMemory:
        with self.device.in_use():
            return GpuMemory(self)


def _temporary_lives(routines: Sequence[Routine], ports: set[Buffer]) -> dict[Buffer, Life]:
    lives: dict[Buffer, Life] = {}
    for moment, routine in enumerate(routines):
        for each in routine.code.arguments:
            if isinstance(each, Buffer) and each.array is None and each not in ports:
                lives[each] = Life(each.bytes, lives[each].first if each in lives else moment, moment)
    return lives


class GpuMemory:
    """Has its own queue and kernel objects, because setting an argument is not safe across threads.

    Arguments are set once. A new shape sets only the sizes, and the handles that it has outgrown.
    """

    def __init__(self, workload: GpuWorkload) -> None:
        abandon_after_fork(self)
        self._workload, self._device = workload, workload.device
        self._queue = cl.CommandQueue(self._device.context)
        self._status = np.zeros((len(workload.checks) or 1, 2), INT64)
        self._status_buffer = cl.Buffer(self._device.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=self._status)
        self._ended_well = True
        self._handles: dict[int, cl.Buffer] = {}
        self._sizes: Sizes | None = None
        self._ready: list[tuple[int, cl.Kernel, tuple[int, int], tuple[int, int]]] = []
        self._kernels = [cl.Kernel(workload.program, launch.name) for launch in workload.launches]
        self._uses: defaultdict[int | Formula, list[tuple[cl.Kernel, int]]] = defaultdict(list)
        for kernel, launch in zip(self._kernels, workload.launches, strict=True):
            position = 0
            for argument in launch.arguments:
                if isinstance(argument, int | Formula):
                    self._uses[argument].append((kernel, position))
                elif isinstance(argument, IndexCheck):
                    kernel.set_arg(position, self._status_buffer)
                    position += 1
                    kernel.set_arg(position, INT32.type(workload.checks.index(argument)))
                else:
                    kernel.set_arg(position, argument)
                position += 1

    def replace_handle(self, number: int, handle: cl.Buffer) -> None:
        """Points the kernels at other memory for an input, an output or a slot. Nothing is rebuilt."""
        self._handles[number] = handle
        for kernel, position in self._uses.get(number, ()):
            kernel.set_arg(position, handle)
        self._sizes = None  # so that the next run sees whether it is large enough

    def execute(self, sizes: Sizes, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        with self._device.in_use():
            self._run(self._queue, sizes, inputs, outputs)

    def time_steps(self, sizes: Sizes, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[float]:
        """By the device's own timestamps."""
        with self._device.in_use():
            queue = cl.CommandQueue(self._device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            events, seconds = self._run(queue, sizes, inputs, outputs), [0.0] * len(self._kernels)
            for (step, *_), event in zip(self._ready, events, strict=True):
                seconds[step] = (event.profile.end - event.profile.start) * 1e-9
            return seconds

    def _run(
        self, queue: cl.CommandQueue, sizes: Sizes, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> list[cl.Event]:
        if sizes is not self._sizes:
            self._bind(sizes)
        handles, checks = self._handles, self._workload.checks
        if checks and not self._ended_well:
            cl.enqueue_copy(queue, self._status_buffer, np.zeros_like(self._status))
        self._ended_well = False
        # A copy's event waits for it when it is dropped, so all are kept until the one wait at the end.
        copies = [
            cl.enqueue_copy(queue, handles[i], _bytes_of(x), is_blocking=False) for i, x in enumerate(inputs) if x.size
        ]
        launched = [cl.enqueue_nd_range_kernel(queue, kernel, grid, group) for _, kernel, grid, group in self._ready]
        results = [(y, handles[i]) for i, y in enumerate(outputs, len(inputs)) if y.size]
        results += [(self._status, self._status_buffer)] if checks else []
        copies += [cl.enqueue_copy(queue, _bytes_of(y), handle, is_blocking=False) for y, handle in results]
        queue.finish()
        if checks and self._status.any():
            position = int(np.flatnonzero(self._status[:, 0])[0])
            raise checks[position].error(int(self._status[position, 1]), sizes)
        self._ended_well = True
        return launched

    def _bind(self, sizes: Sizes) -> None:
        workload, device = self._workload, self._device
        self._sizes = None
        needed, elements = (
            [max(sizes(each), _SMALLEST_BUFFER) for each in workload.handle_bytes],
            max(sizes.of(workload.element_counts)),
        )
        if max(needed) > device.limits.buffer_bytes or elements > MOST_ELEMENTS:
            limit = f"{device.limits.buffer_bytes} bytes and {MOST_ELEMENTS} elements"
            raise DeviceError(
                f"these inputs need a tensor of {max(needed)} bytes, but on {device.name} one holds at most {limit}"
            )
        for number, size in enumerate(needed):
            if number not in self._handles or self._handles[number].size < size:
                self.replace_handle(number, cl.Buffer(device.context, cl.mem_flags.READ_WRITE, size))
        for argument, uses in self._uses.items():
            if isinstance(argument, Formula):
                value = INT64.type(sizes(argument))
                for kernel, position in uses:
                    kernel.set_arg(position, value)
        self._ready = [
            (step, self._kernels[step], *launch.grid.launch(sizes, device.limits))
            for step, launch in enumerate(workload.launches)
            if sizes(launch.grid.items)
        ]
        self._sizes = sizes


def _bytes_of(array: Array) -> Array:
    """The buffer protocol cannot describe every type, bfloat16 for one."""
    return array.reshape(-1).view(UINT8)
