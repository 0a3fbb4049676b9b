import numpy as np
import pytest

from tests.support.onnx import Net, run_onnxruntime

HALF = np.float16
CHAINS = {
    "a root mean square": (lambda net, x: net.Sqrt(net.Div(net.ReduceSum(net.Mul(x, x)), HALF(4))), [300]),
    "a power": (lambda net, x: net.Sqrt(net.ReduceMean(net.Pow(x, 2))), [300]),
    "through a reshape": (lambda net, x: net.Div(net.Reshape(net.Mul(x, x), [2, 2]), HALF(300)), [[300] * 2] * 2),
    "an output is rounded": (lambda net, x: net.Mul(x, x), [np.inf] * 4),
    "a cast there and back": (
        lambda net, x: net.Cast(net.IsInf(net.Cast(net.Cast(net.Cast(net.Mul(x, x), to=1), to=10), to=1)), to=10),
        [1] * 4,
    ),
    "a cast is obeyed": (lambda net, x: net.Sub(net.Cast(net.Add(net.Cast(x, to=1), 0.0625), to=10), x), [0] * 4),
}


@pytest.mark.parametrize(("build", "expected"), CHAINS.values(), ids=CHAINS)
def test_float16_is_rounded_where_a_chain_ends(target, build, expected):
    net = Net()
    y = target.load(net.build(y=build(net, net.input("x", [4], HALF)))).run(np.full(4, 300, HALF))["y"]
    assert (y.dtype, y.tolist()) == (HALF, expected)


SCORES, MASK = HALF([[-32, -33, -34, -35]]), np.full((1, 4), -65504, HALF)
KEYS = np.full((4, 8), 200, HALF)
BEFORE_SOFTMAX = {
    "a mask": lambda net, x: net.Add(x, MASK),
    "two constant masks": lambda net, x: net.Add(x, net.Add(MASK, MASK)),
    "a scaled mask": lambda net, x: net.Add(x, net.Mul(net.Mul(net.Div(x, x), HALF(2)), MASK)),
    "a choice": lambda net, x: net.Where([[True, True, True, False]], net.Add(x, MASK), HALF(-np.inf)),
    "a bound": lambda net, x: net.Clip(net.Add(x, MASK), None, HALF(0)),
    "movement": lambda net, x: net.Slice(net.Add(x, MASK), [1], [4], [1]),
    "a concatenation": lambda net, x: net.Concat(net.Add(x, MASK), net.Add(MASK, x), axis=1),
    "a split": lambda net, x: net.Split(net.Add(x, MASK), axis=1, num_outputs=2, outputs=2)[1],
    "a cast of the sum": lambda net, x: net.Cast(net.Add(x, MASK), to=1),
    "a cast of the mask": lambda net, x: net.Add(x, net.Cast(np.full(4, -1e5, np.float32), to=10)),
    "a product": lambda net, x: net.MatMul(net.MatMul(x, KEYS), KEYS.T),
    "an einsum": lambda net, x: net.Einsum(net.MatMul(x, KEYS), KEYS, equation="id,jd->ij"),
}


@pytest.mark.parametrize("build", BEFORE_SOFTMAX.values(), ids=BEFORE_SOFTMAX)
def test_scores_may_pass_the_range_of_float16_on_their_way_into_a_softmax(target, build):
    net = Net()
    scores = build(net, net.input("x", SCORES.shape, HALF))
    model = net.build(y=net.Softmax(scores), log=net.LogSoftmax(scores))
    found, expected = target.load(model).run(SCORES), run_onnxruntime(model, {"x": SCORES})
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-3, equal_nan=False, strict=True)


def test_a_chain_goes_on_into_fused_attention(target):
    net = Net()
    x, mask = net.input("x", [1, 4, 8], HALF), np.tile(MASK, (1, 1, 4, 1))
    y = net.MultiHeadAttention(x, x, x, None, None, net.Add(mask, mask), num_heads=1, domain="com.microsoft")
    np.testing.assert_array_equal(target.load(net.build(y=y)).run(KEYS[None])["y"], KEYS[None], strict=True)


@pytest.mark.parametrize("attributes", [{}, {"softmax_precision": 1, "is_causal": 1}], ids=["plain", "causal"])
def test_the_attention_operator_takes_large_scores_and_masks(target, attributes):
    net, x = Net(23), KEYS[None, None]
    y = net.Attention(net.input("x", x.shape, HALF), -x, x, np.tile(MASK, (4, 1)), **attributes)
    np.testing.assert_array_equal(target.load(net.build(y=y)).run(x)["y"], x, strict=True)
