"""What a new shape changes in a launch plan."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from ulna.backends.chunks import effort_of
from ulna.backends.gpu_acc.execution.derived import Derived, changed_symbols, values_of
from ulna.backends.gpu_acc.opencl import buffers
from ulna.backends.gpu_acc.opencl.device import Device
from ulna.backends.gpu_acc.opencl.launches import launch_sizes
from ulna.compiled.gpu_acc import LaunchPlan
from ulna.errors import DeviceError
from ulna.ir.dims import Dim, Formula, Sizes

_SLIGHT_EFFORT = 2**28
"""Less than a chunk of any device. Pacing goes by efforts, and serves until one that is not slight has doubled."""


class Changes(NamedTuple):
    handle_bytes: dict[int, int]
    """By the handle's number."""
    arguments: dict[Dim, int]
    has_other_launches: bool


class Binding:
    """Follows a plan's sizes from one shape to the next."""

    def __init__(self, device: Device, plan: LaunchPlan) -> None:
        self._device = device
        handles, limits = plan.handle_bytes, device.limits
        self._bytes = Derived({i: [each] for i, each in enumerate(handles)}, lambda i, sizes: sizes(handles[i]))
        self._counts, self._spans = values_of(plan.element_counts), values_of(plan.spans)
        arguments = (each for launch in plan.launches for each in launch.arguments)
        self._arguments = values_of(each for each in arguments if isinstance(each, Formula))
        grids = list(dict.fromkeys(each.grid for each in plan.launches))
        self._grids = Derived(
            {i: [each.items, each.split_lanes] for i, each in enumerate(grids)},
            lambda i, sizes: sizes(grids[i].items) and launch_sizes(grids[i], sizes, limits),
        )
        efforts = Counter(effort_of(step) for step in plan.steps if isinstance(step.operations + step.bytes, Formula))
        self._efforts = Derived(
            {count * each: [each] for each, count in efforts.items()},
            lambda effort, sizes: (sizes(effort) // _SLIGHT_EFFORT).bit_length(),
        )

    def changes(self, old: Sizes | None, new: Sizes) -> Changes:
        """Refuse sizes that the device has no room for, or return what they change.

        `old` are those of the last call, or None to start afresh, as is needed after a call that raised.
        """
        changed = changed_symbols(old, new)
        needed, counts = self._bytes.changes(new, changed), self._counts.changes(new, changed)
        buffers.require_room(self._device, max(needed.values(), default=0), max(counts.values(), default=0))
        if max(self._spans.changes(new, changed).values(), default=0) > buffers.MOST_ELEMENTS:
            raise DeviceError(f"for these inputs a layer spans more than {buffers.MOST_ELEMENTS} positions")
        grids, efforts = self._grids.changes(new, changed), self._efforts.changes(new, changed)
        return Changes(needed, self._arguments.changes(new, changed), bool(old is None or grids or efforts))
