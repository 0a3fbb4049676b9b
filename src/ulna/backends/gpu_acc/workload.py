"""A partition as OpenCL kernels, and the device memory in which it runs."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from ulna.backend import BuildError, Span
from ulna.backends.gpu_acc import compiler, driver
from ulna.backends.gpu_acc.calls import Meanwhile, Recorder, Word
from ulna.backends.gpu_acc.device import Device, abandon_after_fork
from ulna.backends.gpu_acc.launches import Grid
from ulna.backends.gpu_acc.transfers import Port, Trip, transfers_for
from ulna.dims import Formula, Sizes
from ulna.errors import DeviceError
from ulna.fusion.kernels import Buffer, IndexCheck
from ulna.memory import Life, plan_arena
from ulna.scalar.dtypes import INT32, INT64, UINT8, Array

if TYPE_CHECKING:  # a stored model needs none of the templates
    from ulna.backends.gpu_acc.source import Routine

MOST_ELEMENTS = 2**31 - 2**16
"""Addresses are 32-bit, and the grid is rounded up."""

_SMALLEST_BUFFER = 16
_FLUSHES = (4, 32)
"""After so many launches. A driver may start nothing until a flush, though on an H100 each adds 1 us."""


@dataclass(frozen=True)
class _Constant:
    number: int


@dataclass(frozen=True)
class _Launch:
    """An argument is a constant, the number of a tensor handle, a check, or a size."""

    program: compiler.Program
    name: str
    arguments: Sequence[_Constant | int | IndexCheck | Formula]
    grid: Grid


class GpuWorkload:
    """Tensor handles are numbered: the inputs, the outputs, then the slots of the arena.

    Each is an allocation of its own, so no argument needs an offset and the arena may exceed the largest buffer.
    """

    def __init__(
        self,
        device: Device,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        written: Iterable[Routine],
        threads: int,
    ) -> None:
        """`written` may be lazy. `threads` build kernels, and copy large arrays on the host."""
        abandon_after_fork(self)
        self.device, self.threads = device, threads
        compiled, kept = itertools.tee(written)
        with device.in_use():
            try:
                built = compiler.build_as_written(device, (routine.code.text() for routine in compiled), threads)
            except compiler.CompileError as error:
                broken = (routine for i, routine in enumerate(kept) if i in error.positions)
                raise BuildError(str(error), frozenset().union(*(each.step.sources for each in broken))) from None
        routines = list(kept)
        self.programs = list(dict.fromkeys(program for program, _ in built))
        self.steps = [routine.step for routine in routines]
        ports = (*inputs, *outputs)
        self.input_count, self.port_count = len(inputs), len(ports)
        lives = _temporary_lives(routines, set(ports))
        slots = [(port.bytes, [port]) for port in ports] + list(plan_arena(lives, _SMALLEST_BUFFER).slots)
        self.handle_bytes = [size for size, _ in slots]
        self.element_counts = {buffer.size for buffer in (*ports, *lives)}
        places: dict[Buffer, _Constant | int] = {each: i for i, (_, tenants) in enumerate(slots) for each in tenants}
        arguments = dict.fromkeys(each for routine in routines for each in routine.code.arguments)
        self.checks = [each for each in arguments if isinstance(each, IndexCheck)]
        arrays = {each: each.array for each in arguments if isinstance(each, Buffer) and each.array is not None}
        places.update((each, _Constant(number)) for number, each in enumerate(arrays))
        self.constants = _uploaded(device, arrays.values())
        self.launches = [
            _Launch(
                program,
                name,
                [places[a] if isinstance(a, Buffer) else a for a in routine.code.arguments],
                routine.grid,
            )
            for (program, name), routine in zip(built, routines, strict=True)
        ]

    def __getstate__(self) -> dict[str, Any]:
        """The host keeps no copy of the weights, so they are read back."""
        contents = [np.empty(handle.size, UINT8) for handle in self.constants]
        with self.device.in_use():
            queue = cl.CommandQueue(self.device.context)
            for content, handle in zip(contents, self.constants, strict=True):
                cl.enqueue_copy(queue, content, handle)
        return vars(self) | {"constants": contents}

    def __setstate__(self, state: dict[str, Any]) -> None:
        abandon_after_fork(self)
        vars(self).update(state, constants=_uploaded(state["device"], state["constants"]))

    def new_memory(self) -> GpuMemory:
        with self.device.in_use():
            return GpuMemory(self)


def _uploaded(device: Device, arrays: Iterable[Array]) -> list[cl.Buffer]:
    """By a write, since with COPY_HOST_PTR a discrete GPU's driver may hold a copy on the host."""
    handles = []
    with device.in_use():
        queue = cl.CommandQueue(device.context)
        for array in arrays:
            # The buffer protocol cannot describe every type, bfloat16 for one.
            content = np.ascontiguousarray(array).reshape(-1).view(UINT8)
            handles.append(cl.Buffer(device.context, cl.mem_flags.READ_ONLY, content.size or _SMALLEST_BUFFER))
            cl.enqueue_copy(queue, handles[-1], content if content.size else np.zeros(_SMALLEST_BUFFER, UINT8))
        queue.finish()
    return handles


def _temporary_lives(routines: Sequence[Routine], ports: set[Buffer]) -> dict[Buffer, Life]:
    lives: dict[Buffer, Life] = {}
    for moment, routine in enumerate(routines):
        for each in routine.code.arguments:
            if isinstance(each, Buffer) and each.array is None and each not in ports:
                lives[each] = Life(each.bytes, lives[each].first if each in lives else moment, moment)
    return lives


class GpuMemory:
    """Has its own queue and kernel objects, because setting an argument is not safe across threads.

    Arguments are set once. A new shape sets only the sizes and the handles that it has outgrown, and records its trip.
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
        self._transfers = transfers_for(self._device.limits, workload.threads)
        self._timed_queue: cl.CommandQueue | None = None
        self._trip: Trip | None = None
        self._trip_queue = self._queue
        self._events: dict[int, Word] = {}
        """If the trip is timed, where it leaves each step's event."""
        self._kernels = [cl.Kernel(launch.program, launch.name) for launch in workload.launches]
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
                    kernel.set_arg(position, workload.constants[argument.number])
                position += 1

    def replace_handle(self, number: int, handle: cl.Buffer) -> None:
        """Points the kernels at other memory for an input, an output or a slot. Nothing is rebuilt."""
        self._sizes = None  # so that the next run sees whether it is large enough
        # It counts only once every kernel has it, or an interruption would leave some pointing at freed memory.
        self._handles.pop(number, None)
        for kernel, position in self._uses.get(number, ()):
            kernel.set_arg(position, handle)
        self._handles[number] = handle

    def execute(
        self, sizes: Sizes, inputs: Sequence[Array], outputs: Sequence[Array], meanwhile: Meanwhile = None
    ) -> None:
        with self._device.in_use():
            self._run(self._queue, sizes, [*inputs, *outputs], meanwhile)
        self._raise_fault(sizes)

    def time_steps(self, sizes: Sizes, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Span]:
        """By the device's own timestamps."""
        spans = [Span(time.perf_counter(), 0.0)] * len(self._kernels)
        with self._device.in_use():
            if self._timed_queue is None:
                profiling = cl.command_queue_properties.PROFILING_ENABLE
                self._timed_queue = cl.CommandQueue(self._device.context, properties=profiling)
            trip = self._run(self._timed_queue, sizes, [*inputs, *outputs])
            for step, word in self._events.items():
                event = cl.Event.from_int_ptr(trip.calls.value_of(word), retain=False)
                spans[step] = spans[step]._replace(seconds=(event.profile.end - event.profile.start) * 1e-9)
        self._raise_fault(sizes)
        return spans

    def _run(self, queue: cl.CommandQueue, sizes: Sizes, arrays: Sequence[Array], meanwhile: Meanwhile = None) -> Trip:
        if sizes is not self._sizes:
            self._trip = None
            self._bind(sizes)
        if self._trip is None or queue is not self._trip_queue:
            self._trip = None  # recording may move the memory that the old one points to
            self._trip_queue, self._trip = queue, self._recorded(queue, sizes)
        if not self._ended_well:
            cl.enqueue_copy(queue, self._status_buffer, np.zeros_like(self._status))
        self._ended_well = False
        try:
            self._trip.make(arrays, meanwhile)
        except BaseException:
            with contextlib.suppress(*driver.FAILURES):
                queue.finish()  # so that no transfer outlives its memory
            self._renew_ports()
            raise
        return self._trip

    def _renew_ports(self) -> None:
        """A trip that stopped short may have left their handles mapped."""
        self._sizes = None
        for number in range(self._workload.port_count):
            del self._handles[number]

    def _raise_fault(self, sizes: Sizes) -> None:
        checks = self._workload.checks
        if checks and self._status.any():
            position = int(np.flatnonzero(self._status[:, 0])[0])
            raise checks[position].error(int(self._status[position, 1]), sizes)
        self._ended_well = True

    def _recorded(self, queue: cl.CommandQueue, sizes: Sizes) -> Trip:
        workload, recorder = self._workload, Recorder(queue, self._workload.port_count)
        steps = [step for step, launch in enumerate(workload.launches) if sizes(launch.grid.items)]
        self._events = {step: recorder.new_words(0) for step in steps if queue is self._timed_queue}

        def work() -> None:
            for count, step in enumerate(steps, 1):
                grid, group = workload.launches[step].grid.launch(sizes, self._device.limits)
                recorder.launch(self._kernels[step], grid, group, self._events.get(step))
                if count in _FLUSHES:
                    recorder.flush()
            if workload.checks:
                recorder.read(self._status_buffer, 0, self._status.nbytes, self._status.ctypes.data)

        ports = [Port(i, self._handles[i], sizes(workload.handle_bytes[i])) for i in range(workload.port_count)]
        ports = [port for port in ports if port.bytes]
        inputs = [port for port in ports if port.number < workload.input_count]
        return self._transfers.trip(recorder, inputs, work, ports[len(inputs) :])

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
                flags = self._transfers.port_flags if number < workload.port_count else cl.mem_flags.READ_WRITE
                self.replace_handle(number, cl.Buffer(device.context, flags, size))
        for argument, uses in self._uses.items():
            if isinstance(argument, Formula):
                value = INT64.type(sizes(argument))
                for kernel, position in uses:
                    kernel.set_arg(position, value)
        self._sizes = sizes
