"""The records of a profile, and how the calls of one kernel are gathered into a row of a report."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Event:
    """One kernel in one run. Times are in seconds, and `start` counts from the start of the profile."""

    run: int
    thread: int
    layers: tuple[str, ...]
    backend: str
    kernel: str
    start: float
    seconds: float
    bytes: int
    operations: int
    product_type: str | None = None
    symbolic_kernel: str = ""
    """The kernel's name with formulas for its dynamic sizes. Unlike `kernel`, it is the same at every size."""


@dataclass(frozen=True)
class TimedRun:
    """One run of the model, with its kernels."""

    thread: int
    start: float
    seconds: float
    events: tuple[Event, ...]


def identity(event: Event) -> Hashable:
    """Give a key that is equal for all calls of one kernel, in any run or round of a loop, and at any size."""
    return event.backend, event.symbolic_kernel, event.layers


def common_name(events: Iterable[Event]) -> str:
    """Name the calls of one kernel. A size that differs between them becomes a range: `map float32[3..17, 64]`."""
    names = (re.split("(-?[0-9]+)", name) for name in {event.kernel for event in events})
    return "".join(
        parts[0] if len(set(parts)) == 1 else f"{min(parts, key=int)}..{max(parts, key=int)}"
        for parts in zip(*names, strict=True)
    )
