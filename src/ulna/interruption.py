"""Stops a run on another thread, as Ctrl-C stops one on the main thread: at the next checkpoint."""

from __future__ import annotations

import threading

from ulna.errors import Error


class _Thread(threading.local):
    stop: threading.Event | None = None


_this_thread = _Thread()


def obey(stop: threading.Event) -> None:
    """Make this thread's runs end once `stop` is set."""
    _this_thread.stop = stop


def checkpoint() -> None:
    """End the run if it has been told to stop. Call it between rounds of a loop, and chunks of a workload."""
    stop = _this_thread.stop
    if stop is not None and stop.is_set():
        raise Error("the run was stopped, since its model was closed after an interrupt")
