import os

import pytest

from tests.support.targets import GPU, TARGETS, require_opencl

# Tests run on PoCL unless the environment names another device. Left to itself, PoCL compiles each kernel again for
# each work-group size, which takes far longer than the tests do.
os.environ.setdefault("ULNA_OPENCL_DEVICE", "cpu")
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")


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
