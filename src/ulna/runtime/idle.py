"""Keeps working memory between runs, and frees what the load has stopped needing."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator
from time import monotonic

from ulna.native import heap
from ulna.runtime.stages import Run

_WINDOW = 64
"""A review comes after this many runs, and keeps whatever any of them needed."""

_LEAST_BYTES = 2**22
"""Less is not worth freeing."""

_FREED_BYTES_PER_SECOND = 10**7
"""A hundredth of the rate at which Linux provides small pages, which was 1 GB/s on x86-64.

So if the load does come back for what was freed, getting it again takes at most about 1% of the time.
"""


class KeptRun(Run):
    __slots__ = ("held_bytes", "needed_bytes")

    def __init__(self) -> None:
        super().__init__()
        self.held_bytes = self.needed_bytes = 0
        """The most working memory that it has been used for: ever, and since the last review."""


class IdleRuns:
    """The runs of one plan that are not in use, with their working memories. Threads share it without a lock."""

    def __init__(self, inner: Iterable[IdleRuns]) -> None:
        """`inner` are those of the plan's branches and loops. This reviews them, even if they never run again."""
        self._runs: list[KeptRun] = []
        self._inner = list(inner)
        self._until_review: float = _WINDOW
        self._paused_until = -math.inf
        for each in self._inner:
            each._until_review = math.inf

    def take(self) -> KeptRun:
        """Return the run that ended last, so that those which only a burst needed stay unused."""
        try:
            return self._runs.pop()
        except IndexError:
            return KeptRun()

    def give_back(self, run: KeptRun, working_bytes: int) -> None:
        if working_bytes > run.needed_bytes:
            run.needed_bytes, run.held_bytes = working_bytes, max(working_bytes, run.held_bytes)
        self._runs.append(run)
        self._until_review -= 1
        if self._until_review <= 0:
            self._until_review = _WINDOW
            if monotonic() >= self._paused_until and (freed := self._drop_oversized()):
                heap.trim()
                self._paused_until = monotonic() + freed / _FREED_BYTES_PER_SECOND

    def _drop_oversized(self) -> int:
        """Drop the runs that hold over twice what they have needed since the last review, and return their bytes."""
        idle = list(self._all())
        oversized = [(runs, run) for runs, run in idle if run.held_bytes > 2 * run.needed_bytes]
        freed = sum(run.held_bytes for _, run in oversized)
        for _, run in idle:
            run.needed_bytes = 0
        if freed < _LEAST_BYTES:
            return 0
        for runs, run in oversized:
            with contextlib.suppress(ValueError):  # another thread has just taken it
                runs.remove(run)
        return freed

    def _all(self) -> Iterator[tuple[list[KeptRun], KeptRun]]:
        yield from ((self._runs, run) for run in self._runs.copy())
        for each in self._inner:
            yield from each._all()
