"""Arm NN's delegate."""

import pytest

import ulna
from tests.compat.litert import models
from ulna.compat.litert import Interpreter, load_delegate


def allocate(options, content=None, **arguments):
    delegates = [load_delegate("/usr/lib/libarmnnDelegate.so.29", options)]
    Interpreter(None, content or models.dense(), delegates, **arguments).allocate_tensors()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (None, {"backends": None, "threads": 1, "precision": "float32", "tune": False}),
        ({"backends": "CpuAcc"}, {"backends": ["CpuAcc", "CpuRef"]}),
        ({"backends": "CpuRef"}, {"backends": ["CpuRef", "CpuAcc"]}),
        ({"backends": "CpuAcc", "disable-tflite-runtime-fallback": True}, {"backends": ["CpuAcc"]}),
        ({"number-of-threads": 2}, {"threads": 2}),
        ({"number-of-threads": "0"}, {"threads": 1}),
        ({"number-of-threads": None}, {"threads": 1}),
        ({"reduce-fp32-to-fp16": "true"}, {"precision": "float16"}),
        ({"reduce-fp32-to-fp16": 0, "reduce-fp32-to-bf16": False}, {"precision": "float32"}),
        ({"backends": "CpuAcc", "gpu-tuning-level": 3}, {"tune": False}),
        ({"logging-severity": "info", "enable-fast-math": True, "save-cached-network": "1"}, {"backends": None}),
    ],
    ids=str,
)
def test_options_become_those_of_load(options, expected, loads):
    allocate(options, num_threads=1)
    ((_, given, _),) = loads
    assert {name: given[name] for name in expected} == expected


def test_layers_run_on_the_gpu(gpu, loads):
    allocate({"backends": "GpuAcc,CpuAcc"})
    ((_, _, model),) = loads
    assert {name for layer in model.placement for name in layer.backends} == {"GpuAcc"}


def test_a_tuning_level_tunes_the_gpu():
    delegate = load_delegate("libarmnnDelegate.so", {"backends": "GpuAcc", "gpu-tuning-level": "1"})
    assert delegate._settings.load_options()["tune"] is True


def test_the_environment_overrules_the_delegate(monkeypatch, loads):
    monkeypatch.setenv("ULNA_BACKENDS", "CpuRef")
    allocate({"backends": "GpuAcc", "gpu-tuning-level": 1})
    ((_, options, _),) = loads
    assert (options["backends"], options["tune"]) == (["CpuRef"], False)


def test_layers_that_the_backends_cannot_take_fall_back_unless_that_is_disabled():
    allocate({"backends": "CpuAcc"}, models.distinct())
    with pytest.raises(RuntimeError, match="UNIQUE"):
        allocate({"backends": "CpuAcc", "disable-tflite-runtime-fallback": "true"}, models.distinct())


def test_the_graph_is_written_as_dot(tmp_path):
    allocate({"serialize-to-dot": tmp_path / "graph.dot"})
    assert (tmp_path / "graph.dot").read_text().startswith("digraph")


def test_a_report_that_will_not_come_is_warned_of():
    with pytest.warns(RuntimeWarning, match="enable-internal-profiling"):
        allocate({"enable-internal-profiling": 1, "internal-profiling-detail": 2, "debug-data": False})


@pytest.mark.parametrize(
    "option",
    [
        ("reduce-fp32-to-bf16", True),
        ("dynamic-backends-path", "backends"),
        ("reduce-fp32-to-fp16", "perhaps"),
        ("number-of-threads", -1),
        ("backend", "CpuAcc"),
    ],
    ids=str,
)
def test_an_option_is_refused_by_name(option):
    with pytest.raises(ValueError, match=repr(option[0])) as raised:
        allocate(dict([option]))
    assert isinstance(raised.value, ulna.Error)


def test_an_unknown_backend_is_refused_by_name():
    with pytest.raises(RuntimeError, match="EthosNAcc"):
        allocate({"backends": "EthosNAcc,CpuAcc"})


@pytest.mark.parametrize("caught", [ValueError, OSError, ulna.UnsupportedError])
@pytest.mark.parametrize("library", ["libedgetpu.so.1", "/opt/armnn/libvx_delegate.so"])
def test_another_delegate_is_refused_by_name(library, caught):
    with pytest.raises(caught, match=library):
        load_delegate(library)


def test_only_one_loaded_delegate_is_taken():
    for delegates in (["libarmnnDelegate.so"], [load_delegate("libarmnnDelegate.so")] * 2):
        with pytest.raises(ValueError, match="one result of load_delegate"):
            Interpreter(None, models.dense(), delegates)
