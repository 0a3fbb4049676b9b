import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, floats


@pytest.fixture(scope="module")
def content():
    net = Net()
    y = net.input("x", ["rows", 64])
    for seed in range(6):
        y = net.Softmax(net.MatMul(y, floats(64, 64, seed=seed)))
    return net.build(y=y)


@pytest.mark.parametrize("threads", [2, 3, 16])
def test_any_number_of_threads_gives_the_answer_of_one(content, threads):
    alone, together = (ulna.load(content, backends=["CpuAcc"], threads=count) for count in (1, threads))
    for rows in [0, 1, 700, 5, 2000] * 10:
        np.testing.assert_array_equal(together.run(floats(rows, 64))["y"], alone.run(floats(rows, 64))["y"])


def test_sleeping_workers_wake_for_the_next_run(content):
    model, x = ulna.load(content, threads=2), floats(900, 64)
    expected = model.run(x)["y"]
    for pause in np.linspace(0, 0.002, 60):
        time.sleep(pause)
        np.testing.assert_array_equal(model.run(x)["y"], expected)


def test_overlapping_runs_do_not_disturb_each_other(content):
    model, feeds = ulna.load(content, threads=2), [floats(rows, 64) for rows in range(100, 900, 8)]
    expected = [model.run(x)["y"] for x in feeds]
    with ThreadPoolExecutor(6) as callers:
        for found, wanted in zip(callers.map(model.run, feeds), expected, strict=True):
            np.testing.assert_array_equal(found["y"], wanted)


FORK_AND_EXIT = """
import os, sys, numpy, ulna
model, x = ulna.load(sys.argv[1], threads=3), numpy.ones((900, 64), "float32")
expected = model.run(x)["y"]
if os.fork() == 0:
    os._exit(0 if (model.run(x)["y"] == expected).all() else 1)
assert os.wait()[1] == 0
model.run(x)
"""


def test_a_forked_child_runs_and_the_parent_exits_while_workers_spin(content, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    subprocess.run([sys.executable, "-c", FORK_AND_EXIT, tmp_path / "model.onnx"], check=True, timeout=120)
