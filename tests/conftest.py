import pytest

from tests.support.targets import TARGETS


@pytest.fixture(params=TARGETS, ids=str)
def target(request):
    """Runs a test on every backend, and on every instruction set that this CPU has."""
    return request.param


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ULNA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
