import numpy as np
import pytest

import ulna
from tests.support import tflite
from tests.support.onnx import Net, assert_agrees, floats
from ulna.runtime.model import time_steps

FEEDS = {"x": floats(50, 24), "rows": np.int64([[7], [3], [49]]), "new": floats(3, 24)}


def scattered(net, x):
    return net.ScatterND(x, "rows", "new")


def twice(net, x):
    return {"y": net.ScatterND(scattered(net, x), [[3]], floats(1, 24), reduction="add")}


def after_a_reader(net, x):
    joined = net.Concat(x, x, axis=0)
    return {"sums": net.ReduceSum(joined, [1]), "y": scattered(net, joined)}


def before_a_reader(net, x):
    joined = net.Concat(x, x, axis=0)
    return {"y": net.Sub(scattered(net, joined), joined)}


def from_itself(net, x):
    joined = net.Concat(x, x, axis=0)
    return {"y": net.ScatterND(joined, "rows", net.Slice(joined, [2], [5]))}


def beside_an_output(net, x):
    joined = net.Concat(x, x, axis=0)
    return {"joined": joined, "y": scattered(net, joined)}


COPIES = {twice: 1, after_a_reader: 2, before_a_reader: 3, from_itself: 3, beside_an_output: 3}


def model_of(form):
    net = Net()
    x, *_ = (net.input(name, each.shape, each.dtype) for name, each in FEEDS.items())
    return net.build(**form(net, x))


def copies_in(content, feeds):
    model = ulna.load(content, backends=["CpuAcc"])
    return sum(str(each.step.kernel).startswith("copy") for each in time_steps(model, feeds))


@pytest.mark.parametrize("form", COPIES)
def test_an_update_changes_neither_a_feed_nor_what_others_read(target, form):
    feeds = {name: each.copy() for name, each in FEEDS.items()}
    assert_agrees(target, model_of(form), feeds)
    assert all(np.array_equal(feeds[name], FEEDS[name]) for name in FEEDS)


@pytest.mark.parametrize("form", COPIES)
def test_a_tensor_is_copied_only_if_it_is_still_needed(form):
    assert copies_in(model_of(form), FEEDS) == COPIES[form]


def test_slices_that_are_updated_in_turn_share_one_copy():
    x = tflite.feed(expected := floats(1, 40, 2, 16))
    expected = expected.copy()
    for start in (5, 30):
        expected[:, start : start + 2] = rows = floats(1, 2, 2, 16, seed=start)
        x = tflite.op("DYNAMIC_UPDATE_SLICE", x, tflite.feed(rows), tflite.feed(np.int32([0, start, 0, 0])))
    model = tflite.Model(x)
    assert copies_in(model.content, model.feeds) == 1
    np.testing.assert_array_equal(*ulna.load(model.content).run(model.feeds).values(), expected)
