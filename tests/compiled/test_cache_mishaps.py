"""Whole processes give right answers whatever befalls their cache."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.compiled.test_store import WEIGHTS, dense
from tests.support.onnx_cases import cases
from tests.support.sampling import IS_FULL
from tests.support.targets import lacking, require_opencl
from ulna import cache

SCRIPT = """
import sys, numpy, ulna
for _ in range(2):
    print(*ulna.load(sys.argv[1], backends=[sys.argv[2]]).run(numpy.ones((1, 128)))["y"][0])
"""


@pytest.fixture(scope="module")
def drivers_cache(tmp_path_factory):
    """PoCL cannot work without one."""
    return str(tmp_path_factory.mktemp("pocl"))


@pytest.fixture(params=["CpuAcc", "GpuAcc"])
def start(request, tmp_path, monkeypatch, drivers_cache):
    """Starts a process whose home is `tmp_path / "home"`."""
    if request.param == "GpuAcc":
        require_opencl()
    (tmp_path / "dense.onnx").write_bytes(dense())
    for name in ("ULNA_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("POCL_CACHE_DIR", drivers_cache)

    def start(*wrapper):
        command = [*wrapper, sys.executable, "-c", SCRIPT, tmp_path / "dense.onnx", request.param]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    return start


def assert_right(process):
    answers, complaints = process.communicate()
    assert process.returncode == 0, complaints
    np.testing.assert_allclose(np.loadtxt(answers.splitlines()), [WEIGHTS.sum(0)] * 2, atol=1e-4)


def test_two_processes_fill_one_cache_at_once(start, tmp_path):
    for process in [start(), start()]:
        assert_right(process)
    assert "models" in {file.path.parent.name for file in cache.files() if cache.content_of(file.path)}
    assert not any(file.is_draft for file in cache.files())
    # pyopencl would keep pickles beside it, unchecked.
    assert os.listdir(tmp_path / "home/.cache") == ["ulna"]


def test_a_home_where_nothing_can_be_made_only_costs_time(start, tmp_path):
    (tmp_path / "home").write_text("not even root can make a folder in a file")
    assert_right(start())


if IS_FULL:

    @cases(
        {"read-only": "ro", "full at once": "size=4k", "full at the weights": "size=64k", "no inodes": "nr_inodes=4"}
    )
    def test_a_real_disk_that_refuses_only_costs_time(row, start, tmp_path):
        if subprocess.run("unshare -rm true", shell=True).returncode:
            lacking("a private mount namespace", "allow unprivileged user namespaces")
        (tmp_path / "home").mkdir()
        assert_right(start("unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o {row} none "$HOME" && exec "$@"', "sh"))
