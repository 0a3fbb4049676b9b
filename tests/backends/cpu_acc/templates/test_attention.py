import math
import tracemalloc

import numpy as np
import pytest

from tests.support import attention
from tests.support.attention import feeds_of, model_of, shapes
from tests.support.gpu_templates import load_on
from tests.support.onnx import assert_close, assert_same_bits, floats
from tests.support.targets import model_on
from ulna.backends.cpu_acc import CpuAcc
from ulna.backends.cpu_ref import CpuRef
from ulna.ir import ops, reference, scalar
from ulna.ir.scalar.dtypes import FLOAT16, FLOAT32, INT64, bfloat16
from ulna.layers.builder import Builder, input_port, output_port
from ulna.layers.nn.attention import attend
from ulna.layers.tensor.elementwise import widened

SIZES = [
    (1, 1),
    (1, 200),
    (3, 64),
    (15, 17),
    (16, 1),
    (17, 97),
    (23, 30),
    (64, 64),
    (131, 200),
    (5, 0),
    (20, 0),
    (0, 5),
]
"""Of the queries and the keys."""


def score(dot, bias):
    return dot * 0.3 + bias


def graph_of(heads, groups, depth, width, *, drops_nan=False, cache=FLOAT32):
    """Attention with every input, each of them fed."""
    declared = {
        "q": (FLOAT32, [2, heads, "queries", depth]),
        "k": (cache, [2, groups, "keys", depth]),
        "v": (cache, [2, groups, "keys", width]),
        "first": (INT64, [2, 1, "queries", 1]),
        "stop": (INT64, [2, 1, "queries", 1]),
        "sinks": (FLOAT32, [1, heads, 1, 1]),
        "bias": (FLOAT32, [1, heads, "queries", "keys"]),
    }
    with Builder() as builder:
        ports = [input_port(name, *each) for name, each in declared.items()]
        q, k, v, first, stop, sinks, bias = (port.node for port in ports)
        y = attend(q, widened(k), widened(v), score, [bias], first=first, stop=stop, sinks=sinks, drops_nan=drops_nan)
        return builder.finish(ports, [output_port("y", y)])


def feeds_for(heads, groups, depth, width, queries, keys):
    """One sequence is causal, and the other's queries see any range, which may be empty or reach outside."""
    first, stop = np.random.default_rng([queries, keys]).integers(-3, keys + 3, (2, 2, 1, queries, 1))
    first[0], stop[0, 0, :, 0] = 0, np.arange(queries) + keys - queries + 1
    return {
        "q": floats(2, heads, queries, depth),
        "k": floats(2, groups, keys, depth, seed=1),
        "v": floats(2, groups, keys, width, seed=2),
        "first": first,
        "stop": stop,
        "sinks": np.float32([-math.inf, *floats(heads - 1)]).reshape(1, heads, 1, 1),
        "bias": floats(1, heads, queries, keys),
    }


def in_float64(q, k, v, first, stop, sinks, bias):
    k, v = (np.repeat(each.astype(float), q.shape[1] // each.shape[1], 1) for each in (k, v))
    keys = np.arange(k.shape[2])
    powers = np.exp(q @ k.swapaxes(2, 3) * 0.3 + bias) * ((first <= keys) & (keys < stop))
    totals = powers.sum(-1, keepdims=True) + np.exp(sinks)
    return (powers / np.where(totals, totals, 1) @ v).swapaxes(1, 2).astype(np.float32)


@pytest.mark.parametrize("form", [(6, 2, 32, 32), (2, 2, 9, 20), (2, 1, 3, 1), (1, 1, 80, 136)], ids=str)
def test_any_queries_see_any_range_of_keys(isa, form):
    model = model_on(graph_of(*form), [CpuAcc(3, isa)])
    for feeds in (feeds_for(*form, *sizes) for sizes in SIZES):
        assert_close(model.run(feeds)["y"], in_float64(**feeds), 3e-6)


@pytest.mark.parametrize("cache", [FLOAT16, bfloat16()], ids=str)
def test_keys_and_values_may_be_halves(isa, cache):
    model = model_on(graph_of(4, 2, 20, 9, cache=cache), [CpuAcc(3, isa)])
    for feeds in (feeds_for(4, 2, 20, 9, *sizes) for sizes in SIZES):
        feeds |= {name: feeds[name].astype(cache) for name in "kv"}
        assert_close(model.run(feeds)["y"], in_float64(**feeds), 3e-6)


def test_the_evaluator_and_the_plain_spelling_mean_the_same():
    model = model_on(graph_of(6, 2, 8, 5), [CpuRef()])
    op = ops.Attention(score(scalar.operand(0, FLOAT32), scalar.operand(1, FLOAT32)))
    for feeds in (feeds_for(6, 2, 8, 5, *sizes) for sizes in SIZES):
        assert_close(model.run(feeds)["y"], in_float64(**feeds), 3e-6)
        assert_close(reference.evaluate(op, [*feeds.values()]), in_float64(**feeds), 3e-6)


@pytest.mark.parametrize("queries", [2, 37])
def test_the_answer_does_not_depend_on_the_threads(queries):
    feeds = feeds_for(6, 2, 32, 32, queries, 300)
    assert_same_bits(*(model_on(graph_of(6, 2, 32, 32), [CpuAcc(threads)]).run(feeds)["y"] for threads in (1, 5)))


@pytest.mark.parametrize("queries", [3, 40])
class TestExtremes:
    @pytest.fixture
    def feeds(self, queries):
        feeds = feeds_for(2, 1, 16, 16, queries, 150)
        feeds["first"][:], feeds["stop"][:], feeds["sinks"][:] = 0, 150, -math.inf
        return feeds

    def run(self, feeds, **options):
        return model_on(graph_of(2, 1, 16, 16, **options), [CpuAcc(1)]).run(feeds)["y"]

    def test_keys_beyond_every_range_are_never_read(self, feeds):
        feeds["first"][:], feeds["stop"][:] = 7, 101
        expected = in_float64(**feeds)
        for each in (feeds["k"], feeds["v"]):
            each[:, :, :7] = each[:, :, 101:] = math.nan
        assert_close(self.run(feeds), expected)

    def test_a_nan_or_a_row_of_minus_infinity_spoils_one_query(self, feeds):
        expected = in_float64(**feeds)
        feeds["bias"][0, 0, 0, 120], feeds["bias"][0, 0, 1], expected[:, :2, 0] = math.nan, -math.inf, math.nan
        assert_close(self.run(feeds), expected)
        assert_close(self.run(feeds, drops_nan=True), np.nan_to_num(expected))

    def test_keys_may_be_masked_before_any_is_seen(self, feeds):
        feeds["bias"][..., :130] = -math.inf
        assert_close(self.run(feeds), in_float64(**feeds))

    def test_a_row_of_the_lowest_floats_is_an_even_mean(self, feeds):
        feeds["bias"][:] = np.finfo(np.float32).min
        found = self.run(feeds)
        assert_close(found, np.broadcast_to(feeds["v"].mean(2, keepdims=True), found.shape))

    def test_large_values_do_not_overflow(self, feeds):
        feeds["v"][:], feeds["q"][:], feeds["bias"][:] = 3e38, 0, 0
        np.testing.assert_allclose(self.run(feeds), 3e38, 2e-6)


@pytest.mark.parametrize("queries", [1, 16])
def test_the_mean_of_many_equal_values_is_accurate(queries):
    feeds = {name: np.full(shape, 0.1, np.float32) for name, shape in shapes(1, queries, 100_000).items()}
    np.testing.assert_allclose(load_on(model_of(attention.plain, shapes()), CpuAcc(1)).run(feeds)["y"], 0.1, 4e-6)


def test_memory_is_linear_in_the_length():
    def peak(length):
        model, feeds = load_on(model_of(attention.plain, shapes()), CpuAcc(1)), feeds_of(shapes(1, length, length))
        tracemalloc.start()
        try:
            model.run(feeds)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2000) <= 10 * peak(200)
