"""The C library's heap, from which NumPy and LLVM allocate, and Python's collector of cycles."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import mmap
import re
import sys
from collections.abc import Iterator

_YOUNG_OBJECTS = 50_003
"""The collector's first threshold during a compile. It is no round number, so that a program's own is told from it."""

_LARGE_PROCESS = 160 << 20
"""Unmapping LLVM's code takes 10 ms, which a smaller process is spared."""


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


def _release_code(library: str) -> None:
    """Unmap the pages of a shared library's code that this process has used. They come back, one by one, if needed.

    They are the file's own pages, so the system may still cache them. A mapping in which any differ, as with a
    debugger's breakpoints, is left alone.
    """
    if sys.platform != "linux":
        return
    mappings = _about_process("smaps")
    heading = rb"(?m)^(\w+)-(\w+) r-xp .*/%s\n" % re.escape(library.encode())
    for start, stop, *changed in re.findall(heading + rb"(?s:.*?)^Anonymous: +(\d+)(?s:.*?)^Swap: +(\d+)", mappings):
        if not any(map(int, changed)):
            first, size = int(start, 16), int(stop, 16) - int(start, 16)
            ctypes.CDLL(None).madvise(ctypes.c_void_p(first), ctypes.c_size_t(size), mmap.MADV_DONTNEED)


def trim() -> None:
    """Give back what a compile has finished with: the heap's free pages, and the 50 MB of LLVM's code that it ran."""
    release_free_pages()
    if _resident_bytes() >= _LARGE_PROCESS:
        _release_code("libllvmlite.so")


def _resident_bytes() -> int:
    return int((_about_process("statm").split() or [b"0", b"0"])[1]) * mmap.PAGESIZE


def _about_process(name: str) -> bytes:
    """Read a file of Linux's about this process. It is empty on other systems."""
    with contextlib.suppress(OSError), open(f"/proc/self/{name}", "rb") as file:
        return file.read()
    return b""


def release_free_pages() -> None:
    """Give the heap's free pages back to the system.

    glibc keeps any freed array of up to 32 MB that lies below a live one, which can add up to a copy of the weights.
    Other C libraries unmap large blocks as they are freed, and have no such call.
    """
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(ctypes.c_size_t(0))
