"""The schedules that suit fused attention on a device."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from ulna.backends.gpu_acc.codegen.dots import VECTOR
from ulna.backends.gpu_acc.codegen.source import Routine
from ulna.backends.gpu_acc.opencl.device import DeviceLimits
from ulna.backends.gpu_acc.opencl.launches import power_of_two
from ulna.backends.gpu_acc.templates.fused_products.bands import dynamic_widths
from ulna.backends.gpu_acc.templates.fused_products.template import FusedProducts, matrices_of
from ulna.backends.gpu_acc.templates.schedules import BuildContext, Choice, Schedule, likeliest
from ulna.compiler.fusion.attention import is_like_attention
from ulna.compiler.fusion.groups import Group
from ulna.compiler.fusion.kernels import Buffer, Kernel, is_fold
from ulna.compiler.fusion.variation import varying_along_row
from ulna.ir import dims

_LONGEST = (512, 256, 128, 64, 32)
"""The room that a dynamic width may be given. More would leave few groups on a compute unit, whatever the width."""

_USUAL_SIZES = 12, 128, 256
"""Stand for dynamic numbers of matrices, queries and keys when tiles are chosen."""


_OPERATIONS_PER_UNIT = 3_000_000
"""Beyond this, launches are a small part of the time, and the larger tiles of separate products win on an H100."""


@dataclass(frozen=True)
class ByLength:
    """The schedule for dynamic widths: `fused` runs if they fit, and otherwise each link runs `apart`."""

    fused: FusedProducts
    apart: tuple[Schedule, ...]

    def routines(self, context: BuildContext, *kernels: Kernel) -> list[Routine]:
        is_long = dims.clamp(functools.reduce(dims.maximum, dynamic_widths(kernels)) - self.fused.longest, 0, 1)
        # The inner buffers then take no memory while they are not in use.
        inner = (link.target.buffer for link in kernels[:-1])
        buffers = {each: Buffer(each.dtype, each.size * is_long) for each in inner}
        routines = [each.only_if(1 - is_long) for each in self.fused.routines(context, *kernels)]
        for schedule, link in zip(self.apart, kernels, strict=True):
            routines += [each.only_if(is_long) for each in schedule.routines(context, link.moved(buffers))]
        return routines


def schedules(
    attention: Group, fused: Sequence[FusedProducts], parts: Sequence[Choice], limits: DeviceLimits
) -> list[Schedule | None]:
    """List the schedules of fused attention, likeliest first.

    `fused` are those that are `fitting`, and `parts` the choices for its links alone.
    """
    apart = tuple(schedule for schedule in map(likeliest, parts) if schedule is not None)
    first, *others = (ByLength(each, apart) if each.longest else each for each in fused)
    is_small = dims.bounds(attention.operations)[0] <= _OPERATIONS_PER_UNIT * limits.compute_units
    return [first, None, *others] if is_small and limits.has_local_memory else [None, first, *others]


def fitting(attention: Group, limits: DeviceLimits) -> list[FusedProducts]:
    """List the fused schedules that fit the device.

    The first has the tallest band, up to 16 rows, that leaves a group for every compute unit.
    """
    if not _suits(attention):
        return []
    links = attention.links
    sizes = zip((*matrices_of(attention), links[0].shape[-1]), _USUAL_SIZES, strict=True)
    matrices, queries, keys = (each if isinstance(each, int) else usual for each, usual in sizes)
    found: list[FusedProducts] = []
    for slots, group_size in itertools.product((4, 8, 16, 32), (256, 128) if keys >= 128 else (128, 256)):
        slots, group_size = min(slots, power_of_two(2 * queries - 1)), min(group_size, limits.largest_group)
        rows = min(power_of_two(slots * -(-keys // VECTOR) // group_size), slots, 4)
        widths = _LONGEST if dynamic_widths(links) else [0]
        sized = (FusedProducts(slots, group_size // slots, rows, each) for each in widths)
        found += itertools.islice((each for each in sized if _fits(each, links, limits)), 1)

    def rank(each: FusedProducts) -> tuple[int, bool, int]:
        is_full = matrices * -(-queries // each.slots) >= limits.compute_units and each.slots <= 16
        return -each.longest, not is_full, -each.slots if is_full else each.slots

    return sorted(dict.fromkeys(found), key=rank)


def _suits(attention: Group) -> bool:
    """Say whether the template can compute these links. Local memory is not aligned for vectors of 64-bit types."""
    links = attention.links
    scores, values = attention.products
    sizes = [*matrices_of(attention), scores.depth, values.depth, *(link.shape[-1] for link in links)]
    return (
        is_like_attention(attention)
        and isinstance(attention.shape[-1], int)
        and 0 not in sizes
        and all(link.target.buffer.dtype.itemsize <= 4 for link in links[:-1])
        and not any(is_fold(part) for link in links for part in varying_along_row(link.expr))
    )


def _fits(schedule: FusedProducts, links: Sequence[Kernel], limits: DeviceLimits) -> bool:
    return (
        schedule.slots <= limits.axis_sizes[0]
        and schedule.split_lanes <= limits.axis_sizes[1]
        and schedule.value_tiles(links) <= schedule.group_size
        and schedule.local_bytes(links) <= limits.usable_local_bytes
    )
