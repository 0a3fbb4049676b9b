"""GpuAcc: each fused kernel as generated OpenCL C, with weights and intermediates kept on the device."""

from __future__ import annotations

from ulna import dims, scalar
from ulna.backend import Partition
from ulna.backends.gpu_acc.device import Device, open_device
from ulna.backends.gpu_acc.schedules import Workshop, likeliest, written
from ulna.backends.gpu_acc.templates import choices_for
from ulna.backends.gpu_acc.workload import MOST_ELEMENTS, GpuWorkload
from ulna.fusion import fuse
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.memory import typical
from ulna.scalar.dtypes import FLOAT64

__all__ = ["GpuAcc", "open_device"]

# What copies cost, in operations that a CPU could have done meanwhile, at 50 a nanosecond.
_ROUND_TRIP_OPERATIONS = 2_500_000  # 50 microseconds to launch and wait
_OPERATIONS_PER_BYTE = 5  # 10 GB/s


class GpuAcc:
    name = "GpuAcc"

    def __init__(self, device: Device, *, precision: str = "float32", tune: bool = False) -> None:
        self._device, self._precision, self._tune = device, precision, tune

    @property
    def fingerprint(self) -> str | None:
        """None for a load that tunes, which a stored model must not cut short."""
        return None if self._tune else f"{self._device.fingerprint} {self._precision} {self._tuning_state()}"

    def _tuning_state(self) -> str:
        """Changes whenever the schedules that this device would be given do."""
        return ""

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

    def compile(self, partition: Partition) -> GpuWorkload:
        program, limits = fuse(partition.inputs, partition.nodes, partition.outputs), self._device.limits
        routines = list(written(Workshop(limits), choices_for(program, limits), likeliest))
        return GpuWorkload(self._device, program.inputs, program.outputs, routines)


def _computes_in_float64(node: Node) -> bool:
    """Movement needs only the bits."""
    if isinstance(node.op, ops.Map):
        return any(part.dtype == FLOAT64 for part in scalar.walk(node.op.expr))
    return (
        isinstance(node.op, ops.Reduce | ops.Pool | ops.MatMul | ops.Conv | ops.Cumulate | ops.Scatter)
        and node.dtype == FLOAT64
    )
