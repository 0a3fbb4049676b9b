import numpy as np
import pytest

from tests.support.onnx import Net

HALF = np.float16
CHAINS = {
    "a root mean square": (lambda net, x: net.Sqrt(net.Div(net.ReduceSum(net.Mul(x, x)), HALF(4))), [300]),
    "a power": (lambda net, x: net.Sqrt(net.ReduceMean(net.Pow(x, 2))), [300]),
    "through a reshape": (lambda net, x: net.Div(net.Reshape(net.Mul(x, x), [2, 2]), HALF(300)), [[300] * 2] * 2),
    "an output is rounded": (lambda net, x: net.Mul(x, x), [np.inf] * 4),
    "a cast is obeyed": (lambda net, x: net.Sub(net.Cast(net.Add(x, HALF(0.0625)), to=10), x), [0] * 4),
}


@pytest.mark.parametrize(("build", "expected"), CHAINS.values(), ids=CHAINS)
def test_float16_is_rounded_where_a_chain_ends(target, build, expected):
    net = Net()
    y = target.load(net.build(y=build(net, net.input("x", [4], HALF)))).run(np.full(4, 300, HALF))["y"]
    assert (y.dtype, y.tolist()) == (HALF, expected)
