"""Arrays reach the device and come back whole by each way, and a driver's error spoils no later run."""

import subprocess
import sys

import numpy as np
import pyopencl as cl
import pytest

import ulna
from tests.support.gpu_templates import gpu_with, load_on
from tests.support.onnx import Net, floats, one_node
from ulna.backends.gpu_acc.execution import staging, transfers
from ulna.backends.gpu_acc.execution.calls import Recorder
from ulna.backends.gpu_acc.opencl.driver import ClKernel
from ulna.runtime.model import time_steps

WAYS = {"mapped": (True, 1), "staged": (False, 1), "staged by threads": (False, 3)}


@pytest.fixture(params=WAYS)
def backend(request, gpu, monkeypatch):
    """With pieces so small that small arrays go round the ring many times."""
    is_shared, threads = WAYS[request.param]
    monkeypatch.setattr(transfers, "_STAGED_PIECE_BYTES", 100)
    monkeypatch.setattr(transfers, "_STREAMED_BYTES", 1000)
    monkeypatch.setattr(staging, "_PIECE_BYTES", 3 * 2**15)
    return gpu_with(threads=threads, shares_host_memory=is_shared)


def two_lanes():
    net = Net()
    return net.build(y=net.Floor(net.input("a", [None])), z=net.Floor(net.input("b", [None])))


def assert_floors(model, *sizes):
    a, b = (9 * floats(size + 1, seed=size + i)[1:] for i, size in enumerate(sizes))
    a.flags.writeable = False
    for found, x in zip(model.run({"a": a, "b": b}).values(), (a, b), strict=True):
        np.testing.assert_array_equal(found, np.floor(x))


def test_arrays_of_any_size_make_the_trip(backend):
    model = load_on(two_lanes(), backend)
    for sizes in [(3, 1), (249, 0), (0, 0), (250, 7), (300_001, 130_003), (300_001, 130_003), (5, 24_576), (3, 1)]:
        assert_floors(model, *sizes)


def test_timed_and_plain_runs_can_alternate(backend):
    model = load_on(two_lanes(), backend)
    for size in (5, 5, 2000):
        assert_floors(model, size, 0)
        times = time_steps(model, {"a": floats(size), "b": floats(0)})
        assert sorted(each.seconds > 0 for each in times) == [False, True]


def test_a_refused_launch_is_a_device_error_and_the_model_lives_on(backend, monkeypatch):
    model, launch = load_on(two_lanes(), backend), Recorder.launch
    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "launch", lambda self, kernel, *_: launch(self, kernel, (2**20, 1), (2**20, 1)))
        with pytest.raises(ulna.DeviceError, match="clEnqueueNDRangeKernel failed: INVALID_WORK_"):
            assert_floors(model, 5, 2000)
    assert_floors(model, 5, 2000)


def test_an_interruption_while_handles_grow_spoils_no_later_run(backend, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = load_on(two_lanes(), backend)
    assert_floors(model, 5, 5)
    with monkeypatch.context() as patch:
        patch.setattr(ClKernel, "set_argument", interrupt)
        with pytest.raises(KeyboardInterrupt):
            assert_floors(model, 50, 5)
    assert_floors(model, 50, 5)


def test_a_refused_map_is_not_copied_to(gpu, monkeypatch):
    model, map_ = load_on(two_lanes(), gpu_with(shares_host_memory=True)), Recorder.map
    monkeypatch.setattr(Recorder, "map", lambda self, handle, _, *a, **k: map_(self, handle, 2**30, *a, **k))
    with pytest.raises(ulna.DeviceError, match="clEnqueueMapBuffer failed: INVALID_VALUE"):
        assert_floors(model, 5, 5)


def test_a_bad_index_is_reported_once(backend):
    x = floats(5, 8)
    model = load_on(one_node("Gather", x, np.array([4, 2])), backend)
    with pytest.raises(ulna.InputError, match="index 7"):
        model.run({"x0": x, "x1": [7, 0]})
    np.testing.assert_array_equal(model.run({"x0": x, "x1": [1, 0]})["y0"], x[[1, 0]])


@pytest.mark.parametrize("is_shared", [True, False])
def test_pinned_memory_is_bounded_and_shared_memory_needs_none(gpu, monkeypatch, is_shared):
    pinned, map_buffer = [], cl.enqueue_map_buffer
    monkeypatch.setattr(cl, "enqueue_map_buffer", lambda *a: pinned.append(a[1].size) or map_buffer(*a))
    assert_floors(load_on(two_lanes(), gpu_with(shares_host_memory=is_shared, in_place_alignment=0)), 5_000_000, 3)
    assert sum(pinned) == 0 if is_shared else 0 < sum(pinned) < 17_000_000


@pytest.mark.parametrize("ending", ["del pinned", "pass"], ids=["dropped", "alive at exit"])
def test_the_driver_is_done_with_pinned_memory_before_it_goes(gpu, ending):
    script = f"""
import functools, os, pyopencl as cl
from ulna.backends.gpu_acc import open_device
from ulna.backends.gpu_acc.execution import staging
pinned = staging.Pinned(cl.CommandQueue(open_device(None).context), 16)
cl.CommandQueue.finish = functools.partial(os.write, 1, b"waited")
{ending}
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b"waited"
