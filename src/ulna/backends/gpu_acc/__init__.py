"""GpuAcc: each fused kernel as generated OpenCL C, with weights and intermediates kept on the device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from ulna.backend import Partition, TunedLayer, TuningSizes, Workload
from ulna.backends.gpu_acc.execution import overlap
from ulna.backends.gpu_acc.execution.workload import GpuWorkload
from ulna.backends.gpu_acc.opencl.buffers import MOST_ELEMENTS
from ulna.backends.gpu_acc.opencl.device import Device, open_device
from ulna.backends.gpu_acc.opencl.groups import exceeded_limit, held_to
from ulna.backends.gpu_acc.tuning.database import Winners
from ulna.compiler.arena import typical
from ulna.compiler.fusion import fuse
from ulna.compiler.fusion.kernels import Program
from ulna.compiler.fusion.mixed_precision import halved
from ulna.ir import dims, ops, scalar
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import FLOAT64

__all__ = ["GpuAcc", "open_device"]

# What copies cost, in operations that a CPU could have done meanwhile, at 50 a nanosecond.
_ROUND_TRIP_OPERATIONS = 2_500_000  # 50 microseconds to launch and wait
_OPERATIONS_PER_BYTE = 5  # 10 GB/s


class GpuAcc:
    name = "GpuAcc"

    def __init__(self, device: Device, *, precision: str = "float32", threads: int = 1) -> None:
        self._device, self._precision, self._threads = device, precision, threads
        self._winners = Winners(device)

    @property
    def fingerprint(self) -> str:
        return f"{self._device.fingerprint} {self._precision} {self._threads} {self._winners.fingerprint}"

    def validate(self, node: Node) -> str | None:
        if isinstance(node.op, ops.Host):
            return "it has no kernel for this"
        limits = self._device.limits
        if not limits.has_float64 and _computes_in_float64(node):
            return f"{self._device.name} has no float64"
        for each in (node, *node.inputs):
            least = dims.bounds(each.size)[0]
            if least > min(MOST_ELEMENTS, limits.buffer_bytes // each.dtype.itemsize):
                return f"{each.type} exceeds a buffer's {limits.buffer_bytes} bytes or {MOST_ELEMENTS} elements"
        if any(dims.bounds(span)[0] > MOST_ELEMENTS for span in _spans(node)):
            return f"it spans more than {MOST_ELEMENTS} positions"
        return None

    def validate_island(self, partition: Partition) -> str | None:
        program = fuse(partition.inputs, partition.nodes, partition.outputs)
        copied = sum(typical(buffer.bytes) for buffer in (*program.inputs, *program.outputs))
        if (
            sum(typical(kernel.operations) for kernel in program.kernels)
            < _ROUND_TRIP_OPERATIONS + _OPERATIONS_PER_BYTE * copied
        ):
            return "too little work lies together here to pay for the copies"
        return None

    def link(self, executable: Workload) -> Workload:
        return executable

    def compile(self, partition: Partition) -> Workload:
        return overlap.compiled_to_overlap(partition, self._device.limits, self._compile_whole)

    def _compile_whole(self, partition: Partition) -> GpuWorkload:
        # A warm start never comes here, and so does not pay for importing the templates.
        from ulna.backends.gpu_acc.templates.choices import choices_for
        from ulna.backends.gpu_acc.templates.schedules import Workshop, written
        from ulna.backends.gpu_acc.tuning.keys import winner_or_likeliest

        program, device = self.program(partition), self._device
        choose = functools.partial(winner_or_likeliest, self._winners.names)
        spans = {span for node in partition.nodes for span in _spans(node)}
        while True:
            routines = written(Workshop(device.limits), choices_for(program, device.limits), choose)
            workload = GpuWorkload(device, program.inputs, program.outputs, routines, self._threads, spans)
            with device.in_use():
                limit = exceeded_limit(device, (each for built in workload.programs for each in built.all_kernels()))
            if limit is None:
                return workload
            device = held_to(device, limit)

    def tune(
        self,
        partitions: Sequence[tuple[Partition, TuningSizes]],
        seconds: float,
        show_progress: Callable[[float], None],
    ) -> list[TunedLayer]:
        from ulna.backends.gpu_acc.templates.choices import choices_for
        from ulna.backends.gpu_acc.tuning.search import Search

        limits = self._device.limits
        programs = [(self.program(overlap.sub_batch_of(part, limits)), sizes) for part, sizes in partitions]
        choices = [(each, sizes) for program, sizes in programs for each in choices_for(program, limits)]
        with self._device.in_use():
            return Search(self._device, self._winners, choices).run(seconds, show_progress)

    def program(self, partition: Partition) -> Program:
        has_float64 = self._device.limits.has_float64
        program = fuse(partition.inputs, partition.nodes, partition.outputs, has_float64=has_float64)
        return halved(program) if self._precision == "float16" else program


def _spans(node: Node) -> list[dims.Dim]:
    """Of its sums and windows. Broadcasts and padding are not stored, so no buffer keeps these within 32 bits."""
    if isinstance(node.op, ops.Reduce):
        return [dims.product(node.inputs[0].shape[axis] for axis in node.op.axes)]
    if not isinstance(node.op, ops.Conv | ops.Pool):
        return []
    window = node.op.window
    return [*window.before, *map(window.reach, range(len(window.size)))]


def _computes_in_float64(node: Node) -> bool:
    """Movement needs only the bits."""
    if isinstance(node.op, ops.Map):
        return any(part.dtype == FLOAT64 for part in scalar.walk(node.op.expr))
    return (
        isinstance(node.op, ops.Reduce | ops.Pool | ops.MatMul | ops.Conv | ops.Cumulate | ops.Scatter)
        and node.dtype == FLOAT64
    )
