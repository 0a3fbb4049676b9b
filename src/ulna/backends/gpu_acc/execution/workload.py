"""A partition as OpenCL kernels, with its weights on the device."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from ulna.backend import BuildError, content_key
from ulna.backends.gpu_acc.execution.device_tensors import GpuSpace
from ulna.backends.gpu_acc.execution.memory import GpuMemory
from ulna.backends.gpu_acc.opencl import buffers, programs
from ulna.backends.gpu_acc.opencl.device import Device, abandon_after_fork
from ulna.backends.gpu_acc.opencl.launches import Grid
from ulna.compiler.arena import plan_arena
from ulna.compiler.fusion.kernels import Buffer
from ulna.compiler.fusion.lifetimes import lives_of
from ulna.ir.checks import IndexCheck
from ulna.ir.dims import Dim, Formula, Sizes
from ulna.ir.scalar.dtypes import UINT8, Array

if TYPE_CHECKING:  # a stored model needs none of the templates
    from ulna.backends.gpu_acc.codegen.source import Routine


@dataclass(frozen=True)
class _Launch:
    """An argument is the number of a tensor handle, a check, or a size."""

    program: programs.Program
    name: str
    arguments: Sequence[int | IndexCheck | Formula]
    grid: Grid


class GpuWorkload:
    """Tensor handles are numbered: the inputs, the outputs, the slots of the arena, then the constants.

    Each is an allocation of its own, so no argument needs an offset and the arena may exceed the largest buffer.
    """

    def __init__(
        self,
        device: Device,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        written: Iterable[Routine],
        threads: int,
        spans: Iterable[Dim],
    ) -> None:
        """`written` may be lazy. `threads` build kernels, and copy large arrays on the host."""
        abandon_after_fork(self)
        self.device, self.threads = device, threads
        compiled, kept = itertools.tee(written)
        with device.in_use():
            try:
                built = programs.build_as_written(device, (routine.code.text() for routine in compiled), threads)
            except programs.CompileError as error:
                broken = (routine for i, routine in enumerate(kept) if i in error.positions)
                raise BuildError(str(error), frozenset().union(*(each.step.sources for each in broken))) from None
        routines = list(kept)
        self.programs = list(dict.fromkeys(program for program, _ in built))
        self.steps = [routine.step for routine in routines]
        ports = (*inputs, *outputs)
        self.input_count, self.port_count = len(inputs), len(ports)
        uses = ([each for each in routine.code.arguments if isinstance(each, Buffer)] for routine in routines)
        lives = lives_of(enumerate(uses), ports)
        slots = [(port.bytes, [port]) for port in ports] + list(plan_arena(lives, buffers.SMALLEST_BUFFER).slots)
        self.handle_bytes = [size for size, _ in slots]
        self.element_counts = {buffer.size for buffer in (*ports, *lives)}
        self.spans = tuple(spans)
        places = {each: i for i, (_, tenants) in enumerate(slots) for each in tenants}
        arguments = dict.fromkeys(each for routine in routines for each in routine.code.arguments)
        self.checks = [each for each in arguments if isinstance(each, IndexCheck)]
        arrays = {each: each.array for each in arguments if isinstance(each, Buffer) and each.array is not None}
        places.update((each, number) for number, each in enumerate(arrays, len(slots)))
        self._settle(arrays.values())
        self.launches = [
            _Launch(
                program,
                name,
                [places[a] if isinstance(a, Buffer) else a for a in routine.code.arguments],
                routine.grid,
            )
            for (program, name), routine in zip(built, routines, strict=True)
        ]

    def _settle(self, constants: Iterable[Array]) -> None:
        """Makes what belongs to this process alone."""
        self.space = GpuSpace(self.device, self.port_count - self.input_count)
        with self.device.in_use():
            self.constants = [buffers.uploaded(self.device, each, cl.mem_flags.READ_ONLY) for each in constants]

    def _contents(self) -> Iterator[Array]:
        """Read the weights back, since the host keeps no copy of them."""
        for each in self.constants:
            with self.device.in_use():
                content = buffers.download(self.device, each, np.empty(each.size, UINT8))
            yield content

    def weights(self) -> dict[Hashable, cl.Buffer]:
        return dict(zip(self._keys(), self.constants, strict=True))

    def share_weights(self, held: Mapping[Hashable, cl.Buffer]) -> None:
        self.constants = list(map(held.get, self._keys(), self.constants))

    def _keys(self) -> Iterator[Hashable]:
        return ((self.device.context.int_ptr, content_key(content)) for content in self._contents())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"constants": list(self._contents()), "space": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        abandon_after_fork(self)
        vars(self).update(state)
        self._settle(state["constants"])

    def working_bytes(self, sizes: Sizes) -> int:
        return sum(sizes.of(self.handle_bytes))

    def new_memory(self) -> GpuMemory:
        with self.device.in_use():
            return GpuMemory(self)
