"""The C library's heap, from which NumPy and LLVM allocate, and Python's collector of cycles."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import sys
from collections.abc import Iterator

_YOUNG_OBJECTS = 50_003
"""The collector's first threshold during a compile. It is no round number, so that a program's own is told from it."""


@contextlib.contextmanager
def fewer_collections() -> Iterator[None]:
    """Have the collector of cycles run seldom inside the block, unless the program has it so already.

    A compile makes many objects that live long and hardly a cycle, so the collector would only walk them again and
    again. Of blocks that overlap, the first restores the threshold, unless the program has set another meanwhile.
    """
    young = gc.get_threshold()[0]
    if not 0 < young < _YOUNG_OBJECTS:
        yield
        return
    try:
        gc.set_threshold(_YOUNG_OBJECTS)
        yield
    finally:
        if gc.get_threshold()[0] == _YOUNG_OBJECTS:
            gc.set_threshold(young)


def trim() -> None:
    """Give the heap's free pages back to the system.

    glibc keeps any freed array of up to 32 MB that lies below a live one, which can add up to a copy of the weights.
    Other C libraries unmap large blocks as they are freed, and have no such call.
    """
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(ctypes.c_size_t(0))
