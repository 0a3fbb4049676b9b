"""An executable linked to a device: its programs built, and its weights uploaded."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyopencl as cl

from ulna.backend import content_key
from ulna.backends.gpu_acc.execution.binding import Binder
from ulna.backends.gpu_acc.execution.device_tensors import GpuSpace
from ulna.backends.gpu_acc.execution.memory import GpuMemory
from ulna.backends.gpu_acc.opencl import buffers
from ulna.backends.gpu_acc.opencl.device import Device, abandon_after_fork
from ulna.backends.gpu_acc.opencl.programs import BuiltProgram
from ulna.compiled.gpu_acc import LaunchPlan
from ulna.ir.dims import Sizes
from ulna.ir.scalar.dtypes import UINT8, Array


class GpuWorkload:
    """Runs a launch plan. It keeps no copy of the weights on the host. `threads` copy large arrays there."""

    def __init__(
        self, device: Device, plan: LaunchPlan, programs: Sequence[BuiltProgram], weights: Iterable[Array], threads: int
    ) -> None:
        abandon_after_fork(self)
        self.device, self.plan, self.steps = device, plan, plan.steps
        self._programs, self._threads = programs, threads
        self._binder = Binder(plan, device.limits)
        self.space = GpuSpace(device, plan.port_count - plan.input_count)
        with device.in_use():
            self._weights = [buffers.uploaded(device, each, cl.mem_flags.READ_ONLY) for each in weights]

    def weights(self) -> dict[Hashable, cl.Buffer]:
        return dict(zip(self._keys(), self._weights, strict=True))

    def share_weights(self, held: Mapping[Hashable, cl.Buffer]) -> None:
        self._weights = list(map(held.get, self._keys(), self._weights))

    def _keys(self) -> Iterator[Hashable]:
        """Read each weight back, and yield a key for its content."""
        for each in self._weights:
            with self.device.in_use():
                content = buffers.download(self.device, each, np.empty(each.size, UINT8))
            yield self.device.context.int_ptr, content_key(content)

    def working_bytes(self, sizes: Sizes) -> int:
        return sum(self._binder.bound(sizes).handle_bytes)

    def new_memory(self) -> GpuMemory:
        with self.device.in_use():
            return GpuMemory(self.device, self.plan, self._binder, self._programs, self._weights, self._threads)
