import pytest

from ulna.compat.litert import _compiler


@pytest.fixture(autouse=True)
def no_backends_in_environment(monkeypatch):
    monkeypatch.delenv("ULNA_BACKENDS", raising=False)


@pytest.fixture(params=["CpuRef", "CpuAcc", "GpuAcc"])
def backend(request, monkeypatch):
    """Moves an unchanged script to each backend, and to that one alone."""
    if request.param == "GpuAcc":
        request.getfixturevalue("gpu")
    monkeypatch.setenv("ULNA_BACKENDS", request.param)
    return request.param


@pytest.fixture
def loads(monkeypatch):
    """The shapes, the options and the model of each load."""
    calls, load = [], _compiler.load_with_shapes

    def noted(content, shapes, **options):
        calls.append((shapes, options, load(content, shapes, **options)))
        return calls[-1][-1]

    monkeypatch.setattr(_compiler, "load_with_shapes", noted)
    return calls
