from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ulna
from tests.support.runtime import PRICES, till
from tests.support.targets import Target
from tests.support.tflite import Model, feed, op


@pytest.fixture
def model(target):
    return target.load(till())


def total_after(runner, item):
    return runner.run([item])["total"].item()


def test_the_state_is_hidden(model):
    assert [[info.name for info in infos] for infos in (model.inputs, model.outputs)] == [["item"], ["total"]]
    assert list(model.stream().run([0])) == ["total"]


def test_streams_and_plain_runs_share_no_state(model):
    first, second = model.stream(), model.stream()
    assert isinstance(first, ulna.Stream)
    totals = [total_after(each, 1) for each in (first, model, second, first, model, first, second)]
    assert totals == [10.5, 10.5, 10.5, 20.5, 10.5, 30.5, 20.5]


def test_reset_goes_back_to_the_initial_state(model):
    stream = model.stream()
    total_after(stream, 2)
    stream.reset()
    assert [total_after(stream, 0), total_after(stream, 0)] == [1.5, 2.5]


@pytest.mark.parametrize(("feeds", "out"), [([7], None), ([0.5], None), ([0], {"total": np.zeros(2, np.float32)})])
def test_a_failed_run_leaves_the_state_as_it_was(model, feeds, out):
    stream = model.stream()
    total_after(stream, 1)
    with pytest.raises(ulna.InputError):
        stream.run(feeds, out=out)
    assert total_after(stream, 0) == 11.5


def test_changing_a_result_does_not_change_the_state(model):
    stream, mine = model.stream(), np.zeros(1, np.float32)
    stream.run([0])["total"][...] = -1
    assert stream.run([0], out={"total": mine})["total"] is mine
    mine[...] = -1
    assert total_after(stream, 0) == 3.5


def test_threads_that_share_a_stream_take_turns():
    stream = Target("CpuAcc").load(till()).stream()
    with ThreadPoolExecutor(4) as threads:
        totals = sorted(threads.map(lambda _: total_after(stream, 0), range(400)))
    assert totals == [count + 1.5 for count in range(400)]


def test_a_stream_of_a_model_without_state_just_runs():
    stream = Target("CpuRef").load(Model(op("NEG", feed(PRICES))).content).stream()
    for _ in range(2):
        np.testing.assert_array_equal(*stream.run(PRICES).values(), -PRICES)
        stream.reset()
