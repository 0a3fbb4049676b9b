"""A long run comes back to Python between chunks, and an ordinary one is a single native call."""

import itertools
import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ulna
from tests.backends.gpu_acc.templates.test_schedules import H100, MALI
from tests.support.gpu_calls import KINDS, LAUNCH, counting, rotations, watch_driver
from tests.support.gpu_templates import CASES, check, gpu_with, load_on
from tests.support.onnx_cases import cases
from tests.support.sampling import IS_FULL
from ulna import interruption
from ulna.backend import Step
from ulna.backends.gpu_acc import batches
from ulna.backends.gpu_acc.execution import pacing
from ulna.compiled.gpu_acc import Grid
from ulna.ir.dims import Sizes
from ulna.ir.labels import label
from ulna.runtime.model import time_steps

X = counting(6, 8)


@pytest.fixture
def short_chunks(gpu, monkeypatch):
    for name in ("_GPU_EFFORT", "_CPU_EFFORT", "_LEAST_GROUPS"):
        monkeypatch.setattr(pacing, name, 1)


@pytest.fixture(params=[*KINDS, "split"])
def model(request, short_chunks, monkeypatch):
    if request.param == "split":
        monkeypatch.setattr(batches, "_LEAST_BYTES", 100)
    return load_on(rotations(4), gpu_with(**KINDS.get(request.param, KINDS["staged"])))


@cases(
    {
        "ResNet-50 at batch 32 on an H100": (H100, 53, 5 * 10**9, 10**8, 1),
        "the same on Mali": (MALI, 53, 5 * 10**9, 10**8, 27),
        "one vast product on Mali": (MALI, 1, 2**39, 0, 32),
        "no launch": (MALI, 0, 0, 0, 1),
    }
)
def test_chunks_suit_the_device(row):
    limits, count, operations, traffic, expected = row
    steps, grids = [Step(label(""), frozenset(), operations, traffic)] * count, [Grid(2**21, 1, 128)] * count
    chunks = list(pacing.paced(steps, grids, Sizes({}), limits))
    assert (len(chunks), sum(each.grid[0] for chunk in chunks for each in chunk)) == (expected, count * 2**21)


def test_a_launch_is_not_cut_into_pieces_too_small_to_fill_the_device():
    assert len(list(pacing.paced([Step(label(""), frozenset(), 10**15)], [Grid(2**20, 1, 128)], Sizes({}), H100))) == 1


@pytest.mark.parametrize("name", CASES if IS_FULL else ["map of a ragged row", "softmax", "product with weights"])
def test_a_launch_in_pieces_gives_the_same_answer(short_chunks, name):
    check(name, compute_units=1, group_size=4)


def test_no_chunk_is_queued_until_the_last_has_finished(short_chunks, monkeypatch):
    model, log = load_on(rotations(4), gpu_with(compute_units=1)), watch_driver(monkeypatch)
    x = counting(3000, 8)
    assert_array_equal(model.run(x)["y"], np.roll(x, 4, axis=1))
    assert log.count(LAUNCH) > 4
    assert (LAUNCH, LAUNCH) not in itertools.pairwise(log)


@pytest.fixture
def hearing_ctrl_c():
    """A job that a shell starts in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("hearing_ctrl_c")
@pytest.mark.parametrize("run", [ulna.Model.run, time_steps])
def test_ctrl_c_stops_a_run_and_the_model_lives_on(model, run, monkeypatch):
    log, signals = watch_driver(monkeypatch), [signal.SIGINT]
    monkeypatch.setattr(interruption, "checkpoint", lambda: signals and signal.raise_signal(signals.pop()))
    with pytest.raises(KeyboardInterrupt):
        run(model, X)
    assert log.count(LAUNCH) <= 2
    run(model, X)
    assert_array_equal(model.run(X)["y"], np.roll(X, 4, axis=1))


def test_a_run_on_another_thread_stops_at_a_checkpoint(model, monkeypatch):
    stop = threading.Event()
    monkeypatch.setattr(interruption._this_thread, "stop", stop)
    stop.set()
    with pytest.raises(ulna.Error, match="was stopped"):
        model.run(X, on_device=True)
    stop.clear()
    assert_array_equal(model.run(X, on_device=True)["y"], np.roll(X, 4, axis=1))
