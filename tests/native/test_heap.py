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


CODE = """
import mmap, numpy, ulna
from pathlib import Path
from tests.support.onnx import Net
from ulna.native import heap

def answer(op):
    net = Net()
    return ulna.load(net.build(y=getattr(net, op)(net.input("x", [1])))).run(numpy.float32([-2]))["y"][0]

def megabytes_of_files():
    return int(Path("/proc/self/statm").read_text().split()[2]) * mmap.PAGESIZE >> 20

heap._LARGE_PROCESS = 2**60
first, before = answer("Neg"), megabytes_of_files()
heap._LARGE_PROCESS = 0
heap.trim()
print(before - megabytes_of_files(), first, answer("Abs"))
"""


@pytest.mark.skipif(platform.system() != "Linux", reason="it is about Linux's mappings")
def test_the_code_of_llvm_is_unmapped_and_still_compiles(monkeypatch):
    monkeypatch.setenv("ULNA_CACHE_MB", "0")
    released, *answers = map(float, output_of(CODE))
    assert released > 10
    assert answers == [2, 2]
