"""Extreme cases of the primitive for attention, on each backend that has kernels for it."""

import math

import numpy as np
import pytest

from tests.support import attention
from tests.support.attention import model_of, shapes
from tests.support.attention_ranges import feeds_for, graph_of, in_float64
from tests.support.gpu_templates import gpu_with, load_on
from tests.support.onnx import assert_close
from tests.support.targets import model_on
from ulna.backends.cpu_acc import CpuAcc


@pytest.fixture(params=["CpuAcc", "GpuAcc", "GpuAcc without local memory"])
def engine(request):
    if request.param == "CpuAcc":
        return CpuAcc(1)
    request.getfixturevalue("gpu")
    return gpu_with(has_local_memory=request.param == "GpuAcc")


@pytest.mark.parametrize("queries", [3, 40])
class TestExtremes:
    @pytest.fixture
    def feeds(self, queries):
        feeds = feeds_for(2, 1, 16, 16, queries, 150)
        feeds["first"][:], feeds["stop"][:], feeds["sinks"][:] = 0, 150, -math.inf
        return feeds

    @pytest.fixture
    def run(self, engine):
        return lambda feeds, **options: model_on(graph_of(2, 1, 16, 16, **options), [engine]).run(feeds)["y"]

    def test_keys_beyond_every_range_are_never_read(self, feeds, run):
        feeds["first"][:], feeds["stop"][:] = 7, 101
        expected = in_float64(**feeds)
        for each in (feeds["k"], feeds["v"]):
            each[:, :, :7] = each[:, :, 101:] = math.nan
        assert_close(run(feeds), expected)

    def test_a_nan_or_a_row_of_minus_infinity_spoils_one_query(self, feeds, run):
        expected = in_float64(**feeds)
        feeds["bias"][0, 0, 0, 120], feeds["bias"][0, 0, 1], expected[:, :2, 0] = math.nan, -math.inf, math.nan
        assert_close(run(feeds), expected)
        assert_close(run(feeds, drops_nan=True), np.nan_to_num(expected))

    def test_keys_may_be_masked_before_any_is_seen(self, feeds, run):
        feeds["bias"][..., :130] = -math.inf
        assert_close(run(feeds), in_float64(**feeds))

    def test_a_row_of_the_lowest_floats_is_an_even_mean(self, feeds, run):
        feeds["bias"][:] = np.finfo(np.float32).min
        found = run(feeds)
        assert_close(found, np.broadcast_to(feeds["v"].mean(2, keepdims=True), found.shape))

    def test_large_values_do_not_overflow(self, feeds, run):
        feeds["v"][:], feeds["q"][:], feeds["bias"][:] = 3e38, 0, 0
        np.testing.assert_allclose(run(feeds), 3e38, 2e-6)


@pytest.mark.parametrize("queries", [1, 16])
def test_the_mean_of_many_equal_values_is_accurate(engine, queries):
    feeds = {name: np.full(shape, 0.1, np.float32) for name, shape in shapes(1, queries, 100_000).items()}
    np.testing.assert_allclose(load_on(model_of(attention.plain, shapes()), engine).run(feeds)["y"], 0.1, 4e-6)
