import tracemalloc

import pytest

from tests.support import attention
from tests.support.attention import COLUMNS, DEPTH, HEADS, feeds_of, model_of, scores_of, shapes
from tests.support.cpu import kernels_that_agree
from tests.support.gpu_templates import load_on
from tests.support.onnx import floats
from ulna.backends.cpu_acc import CpuAcc
from ulna.backends.cpu_acc.target.isa import chosen_isa
from ulna.backends.cpu_acc.templates.groups import choice

SIZES = [(2, 131, 70), (1, 48, 16), (1, 49, 15), (3, 1, 33), (1, 7, 1), (0, 5, 5), (1, 0, 5), (1, 60, 0)]
"""Of the batch, the queries and the keys."""


@pytest.mark.parametrize("form", [attention.plain, attention.quantized])
def test_any_number_of_queries_meets_any_number_of_keys(isa, form):
    runs = [feeds_of(shapes(*sizes)) for sizes in SIZES]
    assert "attention" in kernels_that_agree(isa, model_of(form, shapes()), *runs)


@pytest.mark.parametrize("form", attention.FORMS)
def test_every_form_keeps_its_scores_in_scratch(form):
    sizes = shapes(1, 101, 37)
    assert "attention" in kernels_that_agree(chosen_isa(), model_of(form, sizes), feeds_of(sizes))


@pytest.mark.parametrize("mask", [(21,), (50, 21), (50, 1), (2, 1, 1, 21), (2, 1, 50, 21), (HEADS, 50, 21)], ids=str)
def test_a_mask_may_have_any_shape_that_broadcasts(mask):
    sizes = {**shapes(2, 50, 21), "mask": mask}
    assert "attention" in kernels_that_agree(chosen_isa(), model_of(attention.masked, sizes), feeds_of(sizes))


def test_a_mask_may_be_dynamic():
    content = model_of(attention.masked, {**shapes(), "mask": ("batch", 1, "queries", "keys")})
    runs = [feeds_of({**shapes(*sizes), "mask": (sizes[0], 1, *sizes[1:])}) for sizes in SIZES]
    assert "attention" in kernels_that_agree(chosen_isa(), content, *runs)


def test_heads_may_share_their_keys_and_values():
    runs = [feeds_of(shapes(*sizes, key_heads=1)) for sizes in SIZES]
    assert "attention" in kernels_that_agree(chosen_isa(), model_of(attention.plain, shapes(key_heads=1)), *runs)


def test_heads_may_be_part_of_the_batch_in_the_products_only():
    def form(net, q, k, v, mask):
        scores = net.Reshape(net.MatMul(q, k), [2, 3, 50, 21])
        return net.MatMul(net.Reshape(net.Softmax(net.Add(scores, mask)), [6, 50, 21]), v)

    sizes = {"q": (6, 50, DEPTH), "k": (6, DEPTH, 21), "v": (6, 21, COLUMNS), "mask": (2, 1, 50, 21)}
    assert "attention" in kernels_that_agree(chosen_isa(), model_of(form, sizes), feeds_of(sizes))


def constant_weights(net, q, k, v):
    return net.MatMul(net.Softmax(scores_of(net, q, k)), floats(21, COLUMNS))


@pytest.mark.parametrize(
    ("form", "sizes"),
    [
        (constant_weights, shapes(1, 60, 21)),
        (attention.without_softmax, shapes(1, 1, 21)),
        (attention.plain, {**shapes(1, 60, 21), "v": (1, HEADS, 21, 300)}),
    ],
    ids=["constant weights", "one query", "wide values"],
)
def test_products_that_would_gain_nothing_stay_apart(form, sizes):
    assert "attention" not in kernels_that_agree(chosen_isa(), model_of(form, sizes), feeds_of(sizes))


def test_the_answer_is_that_of_separate_kernels_to_the_bit(monkeypatch):
    content, feeds = model_of(attention.quantized, shapes()), feeds_of(shapes(2, 131, 70))
    together = load_on(content, CpuAcc(3)).run(feeds)["y"]
    monkeypatch.setattr(choice, "suits_attention", lambda _: False)
    assert together.tobytes() == load_on(content, CpuAcc(3)).run(feeds)["y"].tobytes()


def test_memory_is_linear_in_the_length():
    def peak(length):
        model, feeds = load_on(model_of(attention.quantized, shapes()), CpuAcc(1)), feeds_of(shapes(1, length, length))
        tracemalloc.start()
        try:
            model.run(feeds)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2000) <= 10 * peak(200)
