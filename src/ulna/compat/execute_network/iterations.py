"""Runs a model over and over, and times each run."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from typing import NamedTuple, TypeAlias

import ulna
from ulna.ir.scalar.dtypes import Array

Arrays: TypeAlias = Mapping[str, Array]


class TimedRun(NamedTuple):
    results: Arrays
    start: float
    end: float

    @property
    def milliseconds(self) -> float:
        return (self.end - self.start) * 1e3


def in_turn(model: ulna.Model, feeds: Iterable[Arrays], *, reuses: bool) -> Iterator[TimedRun]:
    results = None
    for each in feeds:
        start = time.perf_counter()
        results = model.run(each, out=results if reuses else None)
        yield TimedRun(results, start, time.perf_counter())


def overlapping(model: ulna.Model, feeds: Iterable[Arrays], most: int, *, reuses: bool) -> Iterator[TimedRun]:
    """Keeps up to `most` runs under way, and gives them in the order of their feeds."""
    waiting = iter(feeds)
    under_way = deque(_submitted(model, each, None) for each in itertools.islice(waiting, most))
    while under_way:
        run = under_way.popleft().result()
        yield run
        if (each := next(waiting, None)) is not None:
            under_way.append(_submitted(model, each, run.results if reuses else None))


def _submitted(model: ulna.Model, feeds: Arrays, out: Arrays | None) -> Future[TimedRun]:
    """Start a run. The clock stops when the run ends, and not when its turn comes to be printed."""
    timed: Future[TimedRun] = Future()

    def finish(future: Future[dict[str, Array]]) -> None:
        try:
            timed.set_result(TimedRun(future.result(), start, time.perf_counter()))
        except BaseException as error:
            timed.set_exception(error)

    start = time.perf_counter()
    model.submit(feeds, out=out).add_done_callback(finish)
    return timed
