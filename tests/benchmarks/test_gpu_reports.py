import pytest

import ulna
from benchmarks import cudnn_report, engines, litert_gpu, report
from benchmarks.cudnn_report import PAGEABLE, PINNED, UNTUNED, Result
from benchmarks.timing import Timing

GPU = "Selected adapter: NVIDIA H100, backend=Vulkan, adapterType=Discrete GPU\n"
SOFTWARE = "Selected adapter: llvmpipe, backend=Vulkan, adapterType=CPU / Software\n"
SPLIT = "112 operations will run on the GPU, and the remaining 45 operations will run on the CPU.\n"
STARTED = "Initializing WebGPU-based API from graph.\n"


def result(precision, baseline_error, error, milliseconds=1.0):
    times = {PAGEABLE: 4.0, PINNED: 2.0, UNTUNED: milliseconds}
    return Result("net", precision, 1, times, {PAGEABLE: baseline_error, PINNED: baseline_error, UNTUNED: error})


@pytest.mark.parametrize(
    ("precision", "baseline_error", "error", "speed"),
    [
        ("float32", 1e-7, 9e-5, 2),
        ("float32", 1e-7, 2e-4, None),
        ("float32", 2e-4, 1e-7, None),
        ("float16", 1e-3, 2.9e-3, 2),
        ("float16", 1e-3, 3.1e-3, None),
        ("float16", 1.0, 1.0, None),
    ],
)
def test_only_right_answers_get_a_speed_against_cudnn(precision, baseline_error, error, speed):
    assert result(precision, baseline_error, error).speed(UNTUNED) == speed


def test_a_failed_case_leaves_its_precision_without_a_mean():
    failed = result("float16", 1e-3, 0)
    del failed.median_ms[UNTUNED]
    results = [result("float32", 0, 0), result("float32", 0, 0, 0.25), result("float16", 1e-3, 0), failed]
    summary = cudnn_report.summarise(results, [UNTUNED], {"device": "GPU", "versions": {}, "loads_at_once": 0})
    assert summary["geometric_means"] == {"float32": {UNTUNED: pytest.approx(4)}, "float16": {UNTUNED: None}}
    assert "did not run" in cudnn_report.markdown(summary)


@pytest.mark.parametrize(
    ("log", "uses_gpu", "words"),
    [
        (GPU + STARTED, True, "every operation on NVIDIA H100"),
        (GPU + SPLIT + STARTED, True, "45 on the CPU"),
        (SOFTWARE + STARTED, False, "software driver"),
        (GPU, False, "whole model to the CPU"),
        ("", False, "whole model to the CPU"),
    ],
)
def test_the_log_tells_where_litert_ran(log, uses_gpu, words):
    trial = litert_gpu.read_log(log)
    assert trial.uses_gpu == uses_gpu
    assert words in trial.note


def test_litert_gpu_has_a_time_or_a_reason(monkeypatch):
    monkeypatch.setattr(report, "version", lambda engine: "1.0")
    both = {"Ulna": Timing(1, 50), "LiteRT": Timing(8, 100)}
    settings = {"threads": 2, "backends": ["GpuAcc"], "litert_gpu": {"a": "ran", "b": "crashed"}}
    summary = report.summarise({"a": both | {"LiteRT GPU": Timing(3, 100)}, "b": both}, {}, settings)
    lines = report.markdown(summary).splitlines()
    assert [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:4]] == [
        ["`a`", "1.00", "8.00", "3.00", "8.00x", "0.50x", "3.00x"],
        ["`b`", "1.00", "8.00", "did not run", "8.00x", "0.50x", ""],
    ]
    assert lines[-1] == "- `b`: LiteRT GPU crashed."


def test_a_checkout_that_is_not_installed_reports_its_version(monkeypatch):
    monkeypatch.setitem(engines.PACKAGES, engines.ULNA, "not-installed")
    assert engines.version(engines.ULNA) == ulna.__version__
