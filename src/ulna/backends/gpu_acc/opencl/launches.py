"""How a kernel is launched."""

from __future__ import annotations

from ulna.backends.gpu_acc.opencl.device import Limits
from ulna.compiled.gpu_acc import Grid
from ulna.ir.dims import Sizes

ITEMS_PER_UNIT = 512
"""Work-items in flight that keep one compute unit busy while others wait for memory; fitted to an H100."""

PLAIN_GROUP = 128
_SMALLEST_GROUP = 32


def launch_sizes(grid: Grid, sizes: Sizes, limits: Limits) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return a launch's global and local sizes."""
    width, helpers = grid.group or fitted_group(grid.width, sizes(grid.helpers), limits)
    return (-(-sizes(grid.items) // width) * width, helpers), (width, helpers)


def fitted_group(least_width: int, most_helpers: int, limits: Limits) -> tuple[int, int]:
    """A width and a number of helpers, both powers of two, within the limits of the device and its axes."""
    helpers = power_of_two(min(most_helpers, limits.largest_group // least_width, limits.axis_sizes[1]))
    width = max(least_width, (PLAIN_GROUP if least_width > 1 else _SMALLEST_GROUP) // helpers)
    return power_of_two(min(width, limits.largest_group // helpers, limits.axis_sizes[0])), helpers


def power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1
