"""The logger `ulna`: phases and the model cache at INFO, passes and the kernel cache at DEBUG."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Iterator

logger = logging.getLogger("ulna")


@contextlib.contextmanager
def phase(name: str, level: int = logging.INFO) -> Iterator[None]:
    """Log a piece of work, such as "importing the model": its start at DEBUG, and its time at `level`.

    Both records have the attributes `phase`, which is the name, and `seconds`, which is None at the start.
    """
    logger.debug("%s", name, extra={"phase": name, "seconds": None}, stacklevel=3)
    start, outcome = time.perf_counter(), "stopped after"
    try:
        yield
        outcome = "took"
    finally:
        seconds = time.perf_counter() - start
        logger.log(
            level, "%s %s %.3f s", name, outcome, seconds, extra={"phase": name, "seconds": seconds}, stacklevel=3
        )
