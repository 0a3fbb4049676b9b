"""Closing a model frees all that it has on the device at once, and runs leave nothing behind."""

import gc
import weakref

import pytest

from tests.support.gpu_calls import KINDS, counting, rotations, watch_driver
from tests.support.gpu_templates import gpu_with, load_on
from tests.support.onnx_cases import cases
from tests.support.sampling import IS_FULL
from ulna.backends.gpu_acc import batches
from ulna.backends.gpu_acc.execution import transfers
from ulna.backends.gpu_acc.opencl import device, programs
from ulna.runtime.device_array import handle_of
from ulna.runtime.model import time_steps

X = counting(6, 8)

WAYS = {
    "mapped": ("mapped", []),
    "staged": ("staged", []),
    "split and streamed": ("staged", [(batches, "_LEAST_BYTES"), (transfers, "_STREAMED_BYTES")]),
}


@pytest.fixture
def backend(gpu, row, monkeypatch):
    kind, lowered = row
    for module, name in lowered:
        monkeypatch.setattr(module, name, 1)
    return gpu_with(threads=1, **KINDS[kind])


def use(model):
    y = model.run(X, on_device=True)["y"]
    model.run(y)
    time_steps(model, y)
    return y


@cases(WAYS)
def test_closing_frees_everything_but_held_results_without_the_collector(backend):
    gc.collect()
    before = weakref.WeakSet([*device._owners, *programs._programs.values()])
    gc.disable()
    try:
        with load_on(rotations(2), backend) as model:
            held = use(model)
            use(model)
        left = [each for each in (*device._owners, *programs._programs.values()) if each not in before]
    finally:
        gc.enable()
    assert left == [handle_of(held).allocation]


@cases(WAYS)
def test_runs_leave_nothing_behind(backend, monkeypatch):
    model, counts = load_on(rotations(2, len(X)), backend), []
    use(model)
    log = watch_driver(monkeypatch)
    for _ in range(2):
        for _ in range(5000 if IS_FULL else 50):
            use(model)
        gc.collect()
        counts.append(len(gc.get_objects()))
    assert counts[1] - counts[0] < 25
    assert not {"allocate", "record"} & set(log)
