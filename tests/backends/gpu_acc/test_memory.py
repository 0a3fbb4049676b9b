"""Closing a model frees all that it has on the device at once, and runs leave nothing behind."""

import collections
import gc
import tracemalloc
import weakref

import pytest

from tests.support.gpu_calls import KINDS, counting, rotations, watch_driver
from tests.support.gpu_templates import gpu_with, load_on
from tests.support.onnx_cases import cases
from tests.support.sampling import IS_FULL
from ulna.backends.gpu_acc import compiler, device, overlap, transfers
from ulna.runtime.model import time_steps

X = counting(6, 8)

WAYS = {
    "mapped": ("mapped", []),
    "staged": ("staged", []),
    "split and streamed": ("staged", [(overlap, "_LEAST_BYTES"), (transfers, "_STREAMED_BYTES")]),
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
    before = weakref.WeakSet([*device._owners, *compiler._programs.values()])
    gc.disable()
    try:
        with load_on(rotations(2), backend) as model:
            held = use(model), use(model)
            held = held[:1]
        left = [each for each in (*device._owners, *compiler._programs.values()) if each not in before]
    finally:
        gc.enable()
    assert collections.Counter(type(each).__name__ for each in left) == {"_Room": len(held)}


@cases(WAYS)
def test_runs_leave_nothing_behind(backend, monkeypatch):
    model, runs = load_on(rotations(2), backend), 3000 if IS_FULL else 100
    tracemalloc.start()
    try:
        held = []
        for _ in range(2):
            for _ in range(runs):
                use(model)
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] - held[0] < 50 * runs
    log = watch_driver(monkeypatch)
    use(model)
    assert not {"allocate", "record"} & set(log)
