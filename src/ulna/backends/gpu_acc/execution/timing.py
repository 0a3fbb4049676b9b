"""When each step of a run began and how long it took, by the device's timestamps, on the host's clock."""

from __future__ import annotations

from collections.abc import Mapping
from time import perf_counter

import pyopencl as cl

from ulna.backend import Span
from ulna.backends.gpu_acc.execution.calls import Calls, Recorder, Word


class Stopwatch:
    """Times the launches of one command list.

    OpenCL 1.2 cannot read a device's clock, but stamps a launch with it when it is queued.
    """

    def __init__(self) -> None:
        self._words: list[tuple[int, Word]] = []
        self._first_queued = 0.0

    def event_for(self, recorder: Recorder, step: int) -> Word:
        """Return where the launch that is recorded next should leave its event."""
        if not self._words:
            recorder.call_back(self._note_time)
        self._words.append((step, recorder.new_words(0)))
        return self._words[-1][1]

    def _note_time(self) -> None:
        self._first_queued = perf_counter()

    def take_events(self, calls: Calls) -> list[tuple[int, cl.Event]]:
        """Take each launch's event, with its step.

        That must follow every run, even one that stopped short, or the driver would keep them.
        """
        taken = [(step, calls.take(word)) for step, word in self._words]
        return [(step, cl.Event.from_int_ptr(address, retain=False)) for step, address in taken if address]

    def spans(self, events: list[tuple[int, cl.Event]], step_count: int) -> list[Span]:
        stop, found = perf_counter(), dict[int, Span]()
        if not events:
            return [Span(stop, 0.0)] * step_count
        origin = events[0][1].profile.queued
        for step, event in events:
            start, end = event.profile.start, event.profile.end
            so_far = found.get(step, Span(self._first_queued + (start - origin) * 1e-9, 0.0))
            found[step] = Span(so_far.start, so_far.seconds + (end - start) * 1e-9)
        return fitted(found, step_count, self._first_queued, stop)


def fitted(found: Mapping[int, Span], step_count: int, start: float, stop: float) -> list[Span]:
    """Put spans in order, apart, and between `start` and `stop`, though the clocks disagree.

    Steps not `found` take no time.
    """
    first, last = min(each.start for each in found.values()), max(map(sum, found.values()))
    scale = (stop - start) / (last - first) if last - first > stop - start else 1.0
    origin = max(start, min(first, stop - (last - first)))
    spans, end = [], origin
    for step in range(step_count):
        span = found.get(step, Span(first, 0.0))
        begin = min(max(end, origin + (span.start - first) * scale), stop)
        spans.append(Span(begin, min(span.seconds * scale, stop - begin)))
        end = begin + spans[-1].seconds
    return spans
