"""A driver may hold a built kernel to a smaller group than the device allows. Mali's and Adreno's do, for registers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ulna.backend import BuildError
from ulna.backends.gpu_acc.opencl.device import Device
from ulna.backends.gpu_acc.opencl.driver import ClKernel


def exceeded_limit(device: Device, kernels: Iterable[ClKernel]) -> int | None:
    """Return the least limit among the kernels that need a larger group than theirs, if there are any."""
    bounds = (kernel.group_sizes(device.handle) for kernel in kernels)
    return min((most for most, compiled in bounds if most < (compiled or device.limits.largest_group)), default=None)


def held_to(device: Device, group_size: int) -> Device:
    """Return the same device with a lower limit, for which the kernels are then written again."""
    if not 0 < group_size < device.limits.group_size:
        raise BuildError(f"a kernel needs a larger group than the {group_size} that the driver allows it", frozenset())
    return replace(device, limits=replace(device.limits, group_size=group_size))
