"""Runs candidates on the device, to check and to time them. They share the inputs and the target, which stay there."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from ulna.backend import Trial
from ulna.backends.gpu_acc.execution.arguments import Arguments
from ulna.backends.gpu_acc.opencl import buffers
from ulna.backends.gpu_acc.opencl.device import Device
from ulna.backends.gpu_acc.opencl.driver import FAILURES, ClKernel
from ulna.backends.gpu_acc.opencl.groups import exceeded_limit
from ulna.backends.gpu_acc.opencl.launches import launch_sizes
from ulna.backends.gpu_acc.tuning import samples
from ulna.backends.gpu_acc.tuning.candidates import Candidate
from ulna.compiler.fusion.kernels import Buffer, Kernel
from ulna.errors import DeviceError
from ulna.ir.checks import IndexCheck
from ulna.ir.dims import Sizes
from ulna.ir.scalar.dtypes import INT64, UINT8, Array, is_float

LAUNCH_SECONDS = 2e-6
"""An allowance for the gap between one kernel and the next, which their timestamps leave out."""

_TIMED_SECONDS = 0.1
_FEWEST_REPEATS, _MOST_REPEATS = 3, 21


@dataclass(frozen=True)
class Ready:
    """A candidate whose arguments are set. A kernel does not keep its `memory` alive."""

    name: str
    launches: list[tuple[ClKernel, Sequence[int], Sequence[int]]]
    memory: dict[Buffer | IndexCheck, cl.Buffer]


class Bench:
    """Checks and times candidates against the default.

    It raises `DeviceError`, or the driver's own, if the default gives no result to compare with.
    """

    def __init__(self, device: Device, kernels: Sequence[Kernel], sizes: Sizes, default: Candidate) -> None:
        self._device, self._sizes, self._target = device, sizes, kernels[-1].target.buffer
        self._queue = cl.CommandQueue(device.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._tolerance, self._poisons = samples.tolerance_of(kernels), samples.poisons_of(self._target.dtype)
        untouched = sizes(self._target.size) - math.prod(sizes.of(kernels[-1].shape))
        for each in (each for kernel in kernels for each in (kernel.target.buffer, *kernel.reads)):
            self._require_room(each)
        for is_positive in (False, True):
            inputs = samples.made_up_inputs(kernels, sizes, is_positive=is_positive)
            self._shared = {buffer: buffers.uploaded(device, array) for buffer, array in inputs.items()}
            self._shared[self._target] = self._allocated(self._target)
            self._default = self._ready(default)
            self._expected = [self._result(self._default, poison) for poison in self._poisons]
            if not is_float(self._target.dtype) or np.count_nonzero(np.isnan(self._expected[0])) == untouched:
                return
        raise DeviceError("its result has NaNs for made-up inputs, so no other can be checked")

    def trials(self, candidates: Sequence[Candidate]) -> Iterator[Trial]:
        """Yield a trial for each candidate: first the rejected, then the default, then those that passed."""
        passed = [self._default]
        for candidate in candidates:
            try:
                ready = self._ready(candidate)
                rejection = self._difference(ready)
            except (*FAILURES, DeviceError) as error:
                yield Trial(candidate.name, None, len(candidate.routines), str(error))
                # A fault can leave the context unusable, which the next candidates must not be blamed for.
                self._result(self._default, self._poisons[0])
                continue
            if rejection:
                yield Trial(candidate.name, None, len(ready.launches), rejection)
            else:
                passed.append(ready)
        for ready, seconds in zip(passed, self._timed(passed), strict=True):
            yield Trial(ready.name, seconds + LAUNCH_SECONDS * len(ready.launches), len(ready.launches))

    def _difference(self, ready: Ready) -> str | None:
        for poison, expected in zip(self._poisons, self._expected, strict=True):
            if reason := samples.difference(self._result(ready, poison), expected, self._tolerance):
                return reason
        return None

    def _timed(self, passed: Sequence[Ready]) -> list[float]:
        """Return each candidate's median time.

        They take turns, so that a change of the device's clock rate falls on all alike.
        """
        once = sum(map(_seconds_of, [self._enqueued(each) for each in passed]))
        repeats = min(max(int(_TIMED_SECONDS / max(once, LAUNCH_SECONDS)), _FEWEST_REPEATS), _MOST_REPEATS)
        turns = [[self._enqueued(each) for each in passed] for _ in range(repeats)]
        self._queue.finish()
        return [statistics.median(map(_seconds_of, runs)) for runs in zip(*turns, strict=True)]

    def _enqueued(self, ready: Ready) -> list[cl.Event]:
        return [kernel.enqueue(self._queue, grid, group) for kernel, grid, group in ready.launches]

    def _result(self, ready: Ready, poison: int) -> Array:
        target, result = self._shared[self._target], np.empty(self._sizes(self._target.size), self._target.dtype)
        self._fill(target, poison)
        self._enqueued(ready)
        cl.enqueue_copy(self._queue, result.view(UINT8), target)
        return result

    def _ready(self, candidate: Candidate) -> Ready:
        if candidate.complaint:
            raise DeviceError(candidate.complaint)
        if (limit := exceeded_limit(self._device, candidate.kernels)) is not None:
            raise DeviceError(f"the driver holds it to groups of {limit}")
        ready = Ready(candidate.name, [], dict(self._shared.items()))
        arguments = Arguments(candidate.kernels, (routine.code.arguments for routine in candidate.routines))
        arguments.set_sizes(self._sizes)
        for each in arguments.uses:
            if isinstance(each, IndexCheck):
                # A bad index reads element 0 in every schedule, so its status words are never read.
                ready.memory[each] = buffers.uploaded(self._device, np.zeros(2, INT64))
                arguments.set_check(each, ready.memory[each], 0)
            elif isinstance(each, Buffer):
                if each not in ready.memory:
                    ready.memory[each] = self._memory_for(each)
                arguments.set(each, ready.memory[each])
        for routine, kernel in zip(candidate.routines, candidate.kernels, strict=True):
            if self._sizes(routine.grid.items):
                ready.launches.append((kernel, *launch_sizes(routine.grid, self._sizes, self._device.limits)))
        return ready

    def _memory_for(self, buffer: Buffer) -> cl.Buffer:
        return self._allocated(buffer) if buffer.array is None else buffers.uploaded(self._device, buffer.array)

    def _allocated(self, buffer: Buffer) -> cl.Buffer:
        """Allocate a buffer and poison it, as a temporary finds other tensors' remains in the arena."""
        self._require_room(buffer)
        memory = buffers.allocated(self._device, self._sizes(buffer.bytes))
        self._fill(memory, self._poisons[0])
        return memory

    def _require_room(self, buffer: Buffer) -> None:
        buffers.require_room(self._device, self._sizes(buffer.bytes), self._sizes(buffer.size))

    def _fill(self, memory: cl.Buffer, byte: int) -> None:
        cl.enqueue_fill_buffer(self._queue, memory, UINT8.type(byte), 0, memory.size)


def _seconds_of(events: Sequence[cl.Event]) -> float:
    for event in events:
        event.wait()
    return sum(event.profile.end - event.profile.start for event in events) * 1e-9
