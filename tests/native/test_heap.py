import platform

import pytest

from tests.support.runtime import output_of

RESIDENT = """
import mmap, numpy
from pathlib import Path
from ulna.native import heap

def megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE >> 20

numpy.empty(30 << 20, "uint8")  # once glibc has freed this, it puts all smaller arrays on its heap
before, arrays = megabytes(), [numpy.ones(1 << 20, "uint8") for _ in range(60)]
del arrays[:-1]
print(megabytes() - before)
heap.trim()
print(megabytes() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's heap")
def test_freed_arrays_below_a_live_one_go_back_to_the_system():
    kept, left = map(int, output_of(RESIDENT))
    assert left < 10 < 50 < kept
