import os
import zlib

import pytest

from tests.support.guards import guard_every_buffer
from tests.support.model_cache import cache_models
from tests.support.sampling import IS_FULL
from tests.support.targets import ALWAYS, GPU, TARGETS, require_opencl

# Tests run on PoCL unless the environment names another device. Left to itself, PoCL compiles each kernel again for
# each work-group size, which takes far longer than the tests do.
os.environ.setdefault("ULNA_OPENCL_DEVICE", "cpu")
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")

_ONE_IN = {"first": 2, "other": 6, "model": 12}
"""A sample of each test's first case, of its other cases, and of whole models. PoCL takes half a second a kernel."""


@pytest.fixture(params=TARGETS, ids=str)
def target(request, monkeypatch):
    """Runs a test on every backend, and on every instruction set that this CPU has, between guard pages."""
    guard_every_buffer(monkeypatch.setattr)
    if request.param is GPU:
        require_opencl()
    return request.param


@pytest.fixture(params=[*ALWAYS, GPU], ids=str)
def backend(request):
    """As `target`, for what belongs to the runtime: once on each of the three backends, and never sampled."""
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
        patch.delenv("ULNA_CACHE_MB", raising=False)
        cache_models(patch, is_on=False)
        yield


def pytest_collection_modifyitems(config, items):
    """CpuRef and this CPU's own instruction set take every case. The other targets take a sample."""
    seen, kept, dropped = set(), [], []
    for item in items:
        target = item.callspec.params.get("target") if hasattr(item, "callspec") else None
        is_kept = IS_FULL or target in (None, *ALWAYS)
        if not is_kept:
            kind = "other" if (item.function, target) in seen else "first"
            is_kept = zlib.crc32(item.nodeid.encode()) % _ONE_IN["model" if "models/" in item.nodeid else kind] == 0
            seen.add((item.function, target))
        (kept if is_kept else dropped).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)
