import pytest

from tests.support.targets import require_opencl


@pytest.fixture(params=["CpuRef", "CpuAcc", "GpuAcc"])
def backend(request):
    if request.param == "GpuAcc":
        require_opencl()
    return request.param
