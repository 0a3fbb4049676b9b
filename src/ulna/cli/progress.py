"""The log on standard error: its warnings, more with `--verbose`, and on a terminal the phase of a long compile."""

from __future__ import annotations

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Iterator

from ulna.cli.terminal import show_status, tell
from ulna.log import logger

_LEVELS = logging.WARNING, logging.INFO, logging.DEBUG
_TICK_SECONDS = 0.5
"""Shorter work, such as a warm start, shows nothing."""


@contextlib.contextmanager
def showing_log(verbosity: int) -> Iterator[None]:
    handlers: list[logging.Handler] = [_Lines(_LEVELS[min(verbosity, len(_LEVELS) - 1)])]
    if sys.stderr.isatty():
        handlers.append(_Status(logging.DEBUG))
    usual = logger.level
    logger.setLevel(min(handler.level for handler in handlers))
    for handler in handlers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.setLevel(usual)
        for handler in handlers:
            logger.removeHandler(handler)
            handler.close()


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.levelname.lower(), record.getMessage())


class _Status(logging.Handler):
    """Shows the innermost phase and a clock. Its thread lives only while a phase does, and so disturbs no timing."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self._phases: list[str] = []
        self._ticker: threading.Thread | None = None
        self._is_done = threading.Event()

    def emit(self, record: logging.LogRecord) -> None:
        match vars(record):
            case {"phase": str(name), "seconds": None}:
                self._phases.append(name)
                if self._ticker is None:
                    self._is_done.clear()
                    self._ticker = threading.Thread(target=self._tick, name="ulna-progress", daemon=True)
                    self._ticker.start()
            case {"phase": str(name)} if name in self._phases:
                self._phases.remove(name)
                if not self._phases:
                    self.close()

    def close(self) -> None:
        self._is_done.set()
        if self._ticker is not None and self._ticker.is_alive():
            self._ticker.join()
        self._ticker = None

    def _tick(self) -> None:
        start = time.perf_counter()
        while not self._is_done.wait(_TICK_SECONDS):
            for name in self._phases[-1:]:
                show_status(f"{name} ({time.perf_counter() - start:.0f} s)")
        show_status("")
