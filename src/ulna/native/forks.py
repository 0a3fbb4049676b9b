"""Makes `os.fork` wait for work that a child could not survive.

A child has only the thread that forked, so a lock that another thread held is never released. OpenBLAS has such locks,
and also hangs the parent if a fork stops its threads in the middle of a product.
"""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from typing import TypeAlias

Lock: TypeAlias = contextlib.AbstractContextManager[object]

_turnstile = threading.RLock()
"""Held by a fork while it waits, so that busy threads cannot starve it."""

_thread_locks = weakref.WeakSet[Lock]()
_shared_locks: list[Lock] = []


class _PerThread(threading.local):
    lock: Lock | None = None

    def __init__(self) -> None:
        self.held_for_fork = contextlib.ExitStack()


_own = _PerThread()


def postponed() -> Lock:
    """Return a context that no other thread's fork interrupts. Threads in it run side by side. It must not be nested.

    Every NumPy call that may reach BLAS, such as `@` or `linalg.norm`, belongs inside it.
    """
    with _turnstile:
        if _own.lock is None:
            _own.lock = threading.RLock()
            _thread_locks.add(_own.lock)
        return _own.lock


def wait_for(lock: Lock) -> None:
    """Have every fork hold a reentrant lock, so that the child finds it free."""
    _shared_locks.append(lock)


def _before_fork() -> None:
    _own.held_for_fork.enter_context(_turnstile)
    # The shared locks come last, since a finalizer may need one in the middle of postponed work.
    for lock in (*_thread_locks, *_shared_locks):
        _own.held_for_fork.enter_context(lock)


def _after_fork() -> None:
    _own.held_for_fork.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
