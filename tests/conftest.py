import os
import zlib

import pytest

from tests.support.sampling import IS_FULL
from tests.support.targets import GPU, TARGETS, require_opencl

# Tests run on PoCL unless the environment names another device. Left to itself, PoCL compiles each kernel again for
# each work-group size, which takes far longer than the tests do.
os.environ.setdefault("ULNA_OPENCL_DEVICE", "cpu")
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")

_GPU_SAMPLE = 4
"""PoCL takes half a second to build a kernel, so the default run gives GpuAcc one case in this many."""


@pytest.fixture(params=TARGETS, ids=str)
def target(request):
    """Runs a test on every backend, and on every instruction set that this CPU has."""
    if request.param is GPU:
        require_opencl()
    return request.param


@pytest.fixture
def gpu():
    require_opencl()
    return GPU


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ULNA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_collection_modifyitems(config, items):
    """The sample has each test's first case, and every published model."""
    seen, kept, dropped = set(), [], []
    for item in items:
        is_kept = True
        if not IS_FULL and hasattr(item, "callspec") and item.callspec.params.get("target") is GPU:
            is_first = item.function not in seen
            is_kept = (
                is_first or item.path.parent.name == "models" or zlib.crc32(item.nodeid.encode()) % _GPU_SAMPLE == 0
            )
            seen.add(item.function)
        (kept if is_kept else dropped).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)
