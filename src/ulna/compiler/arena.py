"""Plans one arena for the tensors that live only during a run."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Generic, TypeVar

from ulna.ir import dims
from ulna.ir.dims import Dim

_Key = TypeVar("_Key", bound=Hashable)

_FAR_TOO_BIG = 8
_TYPICAL_SIZE = 64
"""Stands for every symbol when two sizes are compared. A poor guess wastes memory, and does no other harm."""


@dataclass(frozen=True)
class Life:
    """A tensor's size in bytes, and the first and last moments at which it is in use."""

    size: Dim
    first: int
    last: int


@dataclass(frozen=True)
class Arena(Generic[_Key]):
    """Where each tensor lies in one block. Offsets are formulas, so a plan is made once and serves every shape."""

    offsets: Mapping[_Key, Dim]
    size: Dim
    slots: Sequence[tuple[Dim, Sequence[_Key]]]
    """The size and the tenants of each slot, for a device that wants them as separate allocations."""


@dataclass(eq=False)
class _Slot(Generic[_Key]):
    """A part of the arena that tensors occupy one after another."""

    typical_size: int = 0
    tenants: list[_Key] = field(default_factory=list)


def plan_arena(lives: Mapping[_Key, Life], alignment: int) -> Arena[_Key]:
    slots: list[_Slot[_Key]] = []
    busy: list[tuple[int, int]] = []
    free: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    # Both hold heaps of a moment and a slot's number. The free ones are by size, with the last one used on top.
    for key, life in sorted(lives.items(), key=lambda item: item[1].first):
        while busy and busy[0][0] < life.first:
            last, number = heapq.heappop(busy)
            heapq.heappush(free[slots[number].typical_size], (-last, number))
        size, number = typical(life.size), len(slots)
        if free:
            # The slot that must grow least, and of those the last one used, which is likeliest to be in cache.
            room = min(free, key=lambda room: (max(size - room, 0), room > _FAR_TOO_BIG * size, free[room][0]))
            _, number = heapq.heappop(free[room])
            if not free[room]:
                del free[room]
        else:
            slots.append(_Slot())
        slots[number].typical_size = max(slots[number].typical_size, size)
        slots[number].tenants.append(key)
        heapq.heappush(busy, (life.last, number))
    offsets: dict[_Key, Dim] = {}
    end: Dim = 0
    extents = []
    for slot in slots:
        offsets.update(dict.fromkeys(slot.tenants, end))
        sizes = sorted(dict.fromkeys(lives[key].size for key in slot.tenants), key=typical, reverse=True)
        extents.append((dims.round_up(reduce(dims.maximum, sizes), alignment), slot.tenants))
        end += extents[-1][0]
    return Arena(offsets, end, extents)


def typical(dim: Dim) -> int:
    return dims.Sizes(dict.fromkeys(dims.symbols_of(dim), _TYPICAL_SIZE))(dim)
