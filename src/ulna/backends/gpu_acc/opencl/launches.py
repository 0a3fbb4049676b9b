"""How a kernel is launched."""

from __future__ import annotations

from ulna.backends.gpu_acc.opencl.device import DeviceLimits
from ulna.compiled.gpu_acc import Grid
from ulna.ir.dims import Sizes

ITEMS_PER_UNIT = 512
"""Work-items in flight that keep one compute unit busy while others wait for memory; fitted to an H100."""

PLAIN_GROUP = 128
_SMALLEST_GROUP = 32


def launch_sizes(grid: Grid, sizes: Sizes, limits: DeviceLimits) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return a launch's global and local sizes."""
    width, split_lanes = grid.group or fitted_group(grid.width, sizes(grid.split_lanes), limits)
    return (-(-sizes(grid.items) // width) * width, split_lanes), (width, split_lanes)


def fitted_group(least_width: int, most_split_lanes: int, limits: DeviceLimits) -> tuple[int, int]:
    """Choose a group's width and split-K lanes: powers of two, within the limits of the device and its axes."""
    split_lanes = power_of_two(min(most_split_lanes, limits.largest_group // least_width, limits.axis_sizes[1]))
    width = max(least_width, (PLAIN_GROUP if least_width > 1 else _SMALLEST_GROUP) // split_lanes)
    return power_of_two(min(width, limits.largest_group // split_lanes, limits.axis_sizes[0])), split_lanes


def power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1
