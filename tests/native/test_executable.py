import pytest

from tests.support.runtime import output_of

DENIED = """
import ctypes, sys, warnings, numpy, ulna
from tests.support.linking import sigmoid

def attempt(backends):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model = ulna.load(sigmoid(8), backends=backends)
            assert (model.run(numpy.zeros(8, "float32"))["y"] == 0.5).all()
            print(*model.placement[0].backends, sum("executable" in str(each.message) for each in caught))
        except ulna.DeviceError as error:
            print("refused" if "cannot be made executable" in str(error) else error)

PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if ctypes.CDLL(None).prctl(PR_SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0):
    sys.exit(print("unknown"))
for backends in (["CpuAcc"], ["GpuAcc"], ["CpuAcc", "CpuRef"], ["GpuAcc", "CpuAcc", "CpuRef"]):
    attempt(backends)
"""


def test_without_executable_memory_the_next_backend_takes_over_with_a_warning(gpu):
    found = output_of(DENIED)
    if found == ["unknown"]:
        pytest.skip("only Linux 6.3 and later can deny a process executable memory")
    assert found == ["refused", "refused", "CpuRef", "1", "CpuRef", "2"]
