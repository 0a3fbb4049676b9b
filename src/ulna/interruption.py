"""Stops a run on another thread, as Ctrl-C stops one on the main thread: at the next checkpoint."""

from __future__ import annotations

import threading

from ulna.errors import Error


class _Thread(threading.local):
    stop: threading.Event | None = None


_this_thread = _Thread()


def obey(stop: threading.Event) -> None:
    """From now on, this thread's runs end once `stop` is set."""
    _this_thread.stop = stop


def checkpoint() -> None:
    """For between the rounds of a loop, and between the chunks of a long workload."""
    stop = _this_thread.stop
    if stop is not None and stop.is_set():
        raise Error("the run was stopped, since its model was closed after an interrupt")
