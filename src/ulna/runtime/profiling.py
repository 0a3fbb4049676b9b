"""What `Model.profile` gathers. `reports` lays it out."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Self, TypeAlias

from ulna.errors import Error
from ulna.runtime import reports
from ulna.runtime.events import Event, TimedRun
from ulna.runtime.stages import StepTime

Recorders: TypeAlias = list[Callable[[float, float, Sequence[StepTime]], None]]
"""A model tells each of these when a run started and stopped, and the times of its steps."""


class Profile:
    """The runs of a model that began inside a `with` block, and ended well. Make one with `Model.profile`."""

    def __init__(self, recorders: Recorders) -> None:
        self._recorders, self._origin = recorders, perf_counter()
        self._records: list[tuple[int, float, float, Sequence[StepTime]]] = []

    def __enter__(self) -> Self:
        if self._record in self._recorders:
            raise Error("the profile is open already")
        self._recorders.append(self._record)
        return self

    def __exit__(self, *exception: object) -> None:
        self._recorders.remove(self._record)

    def _record(self, start: float, stop: float, times: Sequence[StepTime]) -> None:
        self._records.append((threading.get_native_id(), start, stop, [each for each in times if each.seconds]))

    @property
    def events(self) -> tuple[Event, ...]:
        """Every call of a kernel, run by run, in the order that the runs ended."""
        return tuple(event for run in self._runs() for event in run.events)

    def to_table(self) -> str:
        """Lay out a line for each kernel, with its mean time in a run."""
        return reports.table(self._runs())

    def to_chrome_trace(self) -> str:
        """Write JSON for Perfetto, with a track for each thread that called."""
        return reports.chrome_trace(self._runs())

    def to_armnn_json(self) -> str:
        """Write JSON in the shape of Arm NN's profiler."""
        return reports.armnn_json(self._runs())

    def _runs(self) -> list[TimedRun]:
        return [
            TimedRun(thread, start - self._origin, stop - start, tuple(self._event(run, thread, t) for t in times))
            for run, (thread, start, stop, times) in enumerate(self._records.copy())
        ]

    def _event(self, run: int, thread: int, time: StepTime) -> Event:
        layers, start = tuple(source.name for source in sorted(time.step.sources)), time.start - self._origin
        work = time.bytes, time.operations - time.sizes(time.step.overhead), time.step.product_type
        name = time.step.kernel
        return Event(run, thread, layers, time.backend, name.text(time.sizes), start, time.seconds, *work, str(name))
