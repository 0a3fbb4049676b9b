"""Arrays that touch a page which cannot be read, so that a kernel which strays by one byte crashes the test."""

import ctypes
import mmap

import numpy as np

_libc = ctypes.CDLL(None)
_libc.mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def guarded(array, side):
    """A copy that starts just after a guard page ("start") or ends just before one ("end")."""
    room = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (0, mmap.PAGESIZE + room):
        assert _libc.mprotect(pages.ctypes.data + guard, mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (room - array.nbytes if side == "end" else 0)
    copy = pages[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def run_guarded(model, feeds):
    """The results, which must be the same with the guards at either end of every input and output."""
    results = model.run(feeds)
    for side in ("start", "end"):
        out = {name: guarded(np.zeros_like(array), side) for name, array in results.items()}
        model.run({name: guarded(array, side) for name, array in feeds.items()}, out=out)
        assert all(out[name].tobytes() == array.tobytes() for name, array in results.items())
    return results
