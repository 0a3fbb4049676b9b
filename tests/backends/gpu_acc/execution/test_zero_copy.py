"""The caller's arrays serve as tensor handles only where that is well defined, and are copied otherwise."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import ulna
from tests.support.gpu_calls import counting, difference, watch_driver
from tests.support.gpu_templates import gpu_with, load_on
from tests.support.onnx_cases import cases
from ulna.backends.gpu_acc.execution import zero_copy
from ulna.backends.gpu_acc.execution.calls import Recorder
from ulna.backends.gpu_acc.opencl import vendors

PAGE = 4096


@pytest.fixture
def model(gpu, monkeypatch):
    monkeypatch.setattr(zero_copy, "_LEAST_BYTES", PAGE)
    return load_on(difference(), gpu_with(shares_host_memory=True, in_place_alignment=PAGE))


def placed(size=2048, offset=0, factor=1, is_writable=True):
    """Multiples of `factor`, which start `offset` bytes into a page."""
    block = np.zeros(4 * size + 2 * PAGE, np.uint8)
    array = block[-block.ctypes.data % PAGE + offset :][: 4 * size].view(np.float32)
    array[:] = factor * counting(size)
    array.flags.writeable = is_writable
    return array


def overlapping(start):
    whole = placed(4096)
    return whole[:2048], whole[start : start + 2048], placed()


@cases(
    {
        "suitable": (lambda: (placed(factor=3), placed(), placed()), 0),
        "a feed off the page": (lambda: (placed(offset=16, factor=3), placed(), placed()), 1),
        "a result off the page": (lambda: (placed(factor=3), placed(), placed(offset=4)), 1),
        "a read-only feed": (lambda: (placed(factor=3, is_writable=False), placed(), placed()), 1),
        "small": (lambda: [placed(512, factor=i) for i in (3, 1, 0)], 3),
        "ending within a line": (lambda: [placed(2049, factor=i) for i in (3, 1, 0)], 3),
        "fed twice": (lambda: [placed()] * 2 + [placed()], 1),
        "overlapping feeds": (lambda: overlapping(1024), 1),
        "adjacent feeds": (lambda: overlapping(2048), 0),
    }
)
def test_only_unsuitable_arrays_are_copied(model, row, monkeypatch):
    (a, b, y), log = row[0](), watch_driver(monkeypatch)
    before = a.copy(), b.copy()
    assert model.run({"a": a, "b": b}, out={"y": y})["y"] is y
    assert_array_equal([a, b, y], [*before, a - b])
    assert (log.count("memmove"), zero_copy._imported) == (row[1], {})


def test_a_device_whose_driver_would_copy_imports_nothing(model, monkeypatch):
    model, log = (
        load_on(difference(), gpu_with(shares_host_memory=True, in_place_alignment=0)),
        watch_driver(monkeypatch),
    )
    model.run({"a": placed(), "b": placed()}, out={"y": placed()})
    assert log.count("memmove") == 3


@cases(
    {
        "PoCL": (cl.device_type.CPU, 0x6C636F70, True, 128),
        "Intel": (cl.device_type.GPU, 0x8086, True, PAGE),
        "AMD's integrated": (cl.device_type.GPU, 0x1002, True, PAGE),
        "AMD's discrete": (cl.device_type.GPU, 0x1002, False, 0),
        "Mali": (cl.device_type.GPU, 0x13B5, True, 0),
    }
)
def test_each_vendor_has_its_alignment(row):
    kind, vendor, is_shared, expected = row
    handle = SimpleNamespace(type=kind, vendor_id=vendor, host_unified_memory=is_shared, mem_base_addr_align=1024)
    assert vendors.in_place_alignment(handle) == expected


def test_each_run_sees_the_arrays_as_they_are_and_leaves_the_last_ones_alone(model):
    a, b, y = placed(), placed(), placed()
    for turn in range(1, 4):
        a += 1
        model.run({"a": a, "b": b}, out={"y": y})
        assert_array_equal(model.run({"a": placed(offset=4), "b": a}, out={"y": placed(offset=4)})["y"], -turn)
        assert_array_equal(y, turn)


def test_a_result_may_replace_its_feed(model):
    a = placed(factor=3)
    model.run({"a": a, "b": placed()}, out={"y": a})
    assert_array_equal(a, placed(factor=2))


def test_one_array_can_feed_many_runs_at_once(model):
    a = placed(factor=50)

    def work(factor):
        y = model.run({"a": a, "b": placed(factor=factor)}, out={"y": placed()})["y"]
        return np.array_equal(y, placed(factor=50 - factor))

    with ThreadPoolExecutor(8) as callers:
        assert all(callers.map(work, range(100)))


def test_a_failed_run_ends_its_loans(model, monkeypatch):
    feeds, launch = {"a": placed(factor=3), "b": placed()}, Recorder.launch
    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "launch", lambda self, kernel, *_: launch(self, kernel, (2**20, 1), (2**20, 1)))
        with pytest.raises(ulna.DeviceError):
            model.run(feeds, out={"y": placed()})
    assert not zero_copy._imported
    assert_array_equal(model.run(feeds, out={"y": placed()})["y"], placed(factor=2))
