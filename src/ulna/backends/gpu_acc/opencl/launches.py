"""How a kernel is launched."""

from __future__ import annotations

from dataclasses import dataclass

from ulna.backends.gpu_acc.opencl.device import Limits
from ulna.ir.dims import Dim, Sizes

ITEMS_PER_UNIT = 512
"""Work-items in flight that keep one compute unit busy while others wait for memory; fitted to an H100."""

PLAIN_GROUP = 128
_SMALLEST_GROUP = 32


@dataclass(frozen=True)
class Grid:
    """The first axis numbers the `items` of work. Along the second, `helpers` share an item.

    A group is `width` items wide. If `helpers` is a formula it is the most that are of use, the group is settled
    for each new shape, and `width` is the least that keeps neighbouring loads together.
    """

    items: Dim
    helpers: Dim
    width: int

    @property
    def group(self) -> tuple[int, int] | None:
        """The local size that the code is written for, unless it reads that at run time."""
        return (self.width, self.helpers) if isinstance(self.helpers, int) else None

    def launch(self, sizes: Sizes, limits: Limits) -> tuple[tuple[int, int], tuple[int, int]]:
        """The global and local sizes."""
        width, helpers = self.group or fitted_group(self.width, sizes(self.helpers), limits)
        return (-(-sizes(self.items) // width) * width, helpers), (width, helpers)


def fitted_group(least_width: int, most_helpers: int, limits: Limits) -> tuple[int, int]:
    """A width and a number of helpers, both powers of two, within the limits of the device and its axes."""
    helpers = power_of_two(min(most_helpers, limits.largest_group // least_width, limits.axis_sizes[1]))
    width = max(least_width, (PLAIN_GROUP if least_width > 1 else _SMALLEST_GROUP) // helpers)
    return power_of_two(min(width, limits.largest_group // helpers, limits.axis_sizes[0])), helpers


def power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1
