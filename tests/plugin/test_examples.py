"""The plug-ins in `examples/`."""

import os
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, assert_close, floats, run_onnxruntime
from tests.support.sampling import IS_FULL

EXAMPLES = Path(__file__).parents[2] / "examples"
PACKAGE = EXAMPLES / "blas_backend"


def classifier():
    net = Net()
    y = net.Conv(net.input("x", [1, 3, None, None]), floats(4, 3, 3, 3), floats(4), strides=[2, 1], pads=[1] * 4)
    y = net.Flatten(net.GlobalMaxPool(net.Relu(y)))
    return net.build(y=net.Gemm(y, floats(4, 5), floats(5)))


def test_the_backend_takes_the_products_of_a_classifier(lay_out, monkeypatch):
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    lay_out("ulna_blas", **project["entry-points"]["ulna.backends"])
    monkeypatch.syspath_prepend(PACKAGE)
    model = ulna.load(classifier(), backends=["Blas", "CpuAcc"])
    assert [each.op for each in model.placement if "Blas" in each.backends] == ["Conv", "Relu", "Gemm"]
    for x in (floats(1, 3, 8, 8), floats(1, 3, 5, 9)):
        assert_close(model.run(x)["y"], run_onnxruntime(classifier(), {"x": x})["y"])


@pytest.mark.skipif(not IS_FULL, reason="downloads setuptools; run make test-full")
def test_the_backend_installs_and_serves_the_command(tmp_path):
    source, site = shutil.copytree(PACKAGE, tmp_path / "source"), tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, source], check=True)
    (tmp_path / "net.onnx").write_bytes(classifier())
    np.save(tmp_path / "x.npy", floats(1, 3, 8, 8))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), str(Path(ulna.__file__).parents[1])])}
    command = [sys.executable, "-m", "ulna", "run", "net.onnx", "x.npy", "--backends", "Blas,CpuRef"]
    assert subprocess.run(command, cwd=tmp_path, env=environment).returncode == 0


def test_the_custom_operators_find_the_peaks(capsys):
    runpy.run_path(str(EXAMPLES / "custom_operator.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        "denoise runs on Python",
        "rectify runs on CpuAcc",
        "find runs on Python",
        "peaks of [2. 3.] at [2 9]",
    ]
