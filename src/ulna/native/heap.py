"""The C library's heap, from which NumPy and LLVM allocate."""

from __future__ import annotations

import ctypes
import sys


def trim() -> None:
    """Give the heap's free pages back to the system.

    glibc keeps any freed array of up to 32 MB that lies below a live one, which can add up to a copy of the weights.
    Other C libraries unmap large blocks as they are freed, and have no such call.
    """
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(ctypes.c_size_t(0))
