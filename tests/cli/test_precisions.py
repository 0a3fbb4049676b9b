"""What `ulna bench` says of lower precisions. The CPU here has bfloat16 through a stand-in, and no float16."""

import math
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, floats
from tests.support.targets import require_opencl
from tests.support.tile_unit import PlainTileUnit, stand_in_isa
from ulna.backends import cpu_acc
from ulna.backends.cpu_acc.target import amx
from ulna.cli import bench, comparison
from ulna.cli.precisions import largest_error

WEIGHTS, X = floats(64, 32), floats(40, 64)
BENCH = "bench dense.onnx rows.npy --runs 1 --threads 1 --backends"


@pytest.fixture(autouse=True)
def machine(monkeypatch, command):
    monkeypatch.setattr(bench, "WARM_UP_SECONDS", 0)
    monkeypatch.setattr(amx, "TileUnit", PlainTileUnit)
    monkeypatch.setattr(cpu_acc, "chosen_isa", stand_in_isa)
    seconds = {"float32": 0.003, "float16": 0.001, "bfloat16": 0.002}
    monkeypatch.setattr(comparison, "latencies", lambda model, *_, **__: [seconds[model._loader.options.precision]])
    net = Net()
    Path("dense.onnx").write_bytes(net.build(y=net.MatMul(net.input("x", X.shape), WEIGHTS)))
    np.save("rows.npy", X)


@pytest.mark.parametrize("flags", ["", "--precision bfloat16"])
def test_a_precision_is_timed_and_judged_against_float32(command, flags):
    figures = command(f"{BENCH} CpuAcc --json {flags}").json
    x, weights = (each.astype(ml_dtypes.bfloat16).astype(np.float64) for each in (X, WEIGHTS))
    error = np.abs(x @ weights - X @ WEIGHTS).max() / np.abs(X @ WEIGHTS).max()
    assert figures["precisions"] == [
        {
            "precision": "bfloat16",
            "backends": ["CpuAcc"],
            "median_ms": 2,
            "float32_ms": 3,
            "speedup": 1.5,
            "error": pytest.approx(error, rel=1e-2),
            "load": {"backends": ["CpuAcc"], "threads": 1, "precision": "bfloat16"},
        }
    ]
    assert [(each["precision"], each["backend"]) for each in figures["skipped_precisions"]] == [("float16", "CpuAcc")]


def test_the_text_has_a_row_for_what_changes_and_a_note_for_the_rest(command):
    lines = [" ".join(line.split()) for line in command(f"{BENCH} CpuAcc,CpuRef").text.splitlines()]
    assert any(line.startswith("bfloat16 CpuAcc 2.000 3.000 1.50x 0.00") for line in lines)
    assert "float16 CpuAcc, CpuRef: no such arithmetic here, so it would change nothing" in lines


def test_the_gpu_has_float16(command):
    require_opencl()
    (record,) = command(f"{BENCH} GpuAcc --json").json["precisions"]
    assert (record["precision"], record["backends"]) == ("float16", ["GpuAcc"])
    assert 0 < record["error"] < 2e-3


def test_random_numbers_are_not_taken_for_an_error(command):
    net = Net()
    x = net.input("x", X.shape)
    Path("dense.onnx").write_bytes(net.build(y=net.MatMul(net.Add(x, net.RandomNormalLike(x)), WEIGHTS)))
    assert [each["error"] for each in command(f"{BENCH} CpuAcc,CpuRef --json").json["precisions"]] == [None]


def test_a_precision_that_fails_is_listed_with_its_reason(command, monkeypatch):
    def load(*given, precision="float32", real=ulna.load, **options):
        if precision == "bfloat16":
            raise ulna.Error("it broke")
        return real(*given, precision=precision, **options)

    monkeypatch.setattr(ulna, "load", load)
    figures = command(f"{BENCH} CpuAcc --json").json
    assert figures["precisions"] == []
    assert {"precision": "bfloat16", "backend": "CpuAcc", "reason": "it broke"} in figures["skipped_precisions"]


@pytest.mark.parametrize(
    ("found", "expected", "error"),
    [
        ([1.5, -4], [1, -4], 0.125),
        ([np.nan, np.inf, 3], [np.nan, np.inf, 2], 0.5),
        ([np.nan, 1], [1, 1], math.inf),
        ([np.inf, 1], [1, 1], math.inf),
        ([1], [0], math.inf),
        ([0], [0], 0),
        ([1, 2], [1], math.inf),
        ([], [], 0),
        (np.uint8([9]), np.uint8([10]), 0.1),
        (3.0, 2.0, 0.5),
    ],
)
def test_the_error_is_a_share_of_the_largest_element(found, expected, error):
    assert largest_error({"y": np.asarray(found)}, {"y": np.asarray(expected)}) == error
