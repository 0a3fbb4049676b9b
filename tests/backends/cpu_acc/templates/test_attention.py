import tracemalloc

import pytest

from tests.support import attention
from tests.support.attention import feeds_of, model_of, shapes
from tests.support.attention_ranges import SIZES, feeds_for, graph_of, in_float64, score
from tests.support.gpu_templates import load_on
from tests.support.onnx import assert_close, assert_same_bits
from tests.support.targets import model_on
from ulna.backends.cpu_acc import CpuAcc
from ulna.backends.cpu_ref import CpuRef
from ulna.ir import ops, reference, scalar
from ulna.ir.scalar.dtypes import FLOAT16, FLOAT32, bfloat16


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
