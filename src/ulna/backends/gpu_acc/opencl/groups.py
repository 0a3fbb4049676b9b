"""A driver may hold a built kernel to a smaller group than the device allows. Mali's and Adreno's do, for registers."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import pyopencl as cl

from ulna.backend import BuildError
from ulna.backends.gpu_acc.opencl.device import Device


def exceeded_limit(device: Device, kernels: Iterable[cl.Kernel]) -> int | None:
    """The least limit among the kernels that need a larger group than theirs, if there are any."""
    bounds = (_allowed_and_compiled(device, kernel) for kernel in kernels)
    return min((most for most, compiled in bounds if most < (compiled or device.limits.largest_group)), default=None)


def _allowed_and_compiled(device: Device, kernel: cl.Kernel) -> tuple[int, int]:
    """The second is 0 if the group is fitted at run time."""
    info = cl.kernel_work_group_info
    allowed: Any = kernel.get_work_group_info(info.WORK_GROUP_SIZE, device.handle)
    compiled: Any = kernel.get_work_group_info(info.COMPILE_WORK_GROUP_SIZE, device.handle)
    return allowed, math.prod(compiled)


def held_to(device: Device, group_size: int) -> Device:
    """The same device with a lower limit, for which the kernels are then written again."""
    if not 0 < group_size < device.limits.group_size:
        raise BuildError(f"a kernel needs a larger group than the {group_size} that the driver allows it", frozenset())
    return replace(device, limits=replace(device.limits, group_size=group_size))
