"""A shape with the same launches as the last is not recorded again."""

import numpy as np
import pytest

from tests.support.gpu_calls import KINDS, watch_driver
from tests.support.gpu_templates import gpu_with, load_on
from tests.support.onnx import Net


@pytest.fixture(params=KINDS)
def total(request, gpu):
    """Checks the sum of a vector of some length."""
    net = Net()
    content = net.build(y=net.ReduceSum(net.input("x", ["length"], np.int64)))
    model = load_on(content, gpu_with(compute_units=0, **KINDS[request.param]))

    def check(length):
        assert model.run(np.arange(1, length + 1))["y"] == length * (length + 1) // 2

    return check


def test_an_input_that_grows_a_little_is_not_recorded_again(total, monkeypatch):
    total(300)
    total(301)
    log = watch_driver(monkeypatch)
    for length in (*range(302, 513), 300):
        total(length)
    assert not {"record", "allocate"} & set(log)
    total(513)
    assert log.count("record") == 1


def test_an_input_may_outgrow_its_padding_or_be_empty(total):
    for length in (3, 4, 600, 599, 0, 1, 200_000, 200_001, 7, 8, 0):
        total(length)
