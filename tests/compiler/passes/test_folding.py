import numpy as np
import pytest

from tests.support.graphs import census, optimized
from tests.support.onnx import Net, assert_agrees, floats

FEEDS = {"x": floats(2, 3, 6, 5)}
WEIGHTS = floats(4, 3, 3, 3)


@pytest.fixture
def net():
    net = Net()
    net.input("x", ["batch", 3, 6, 5])
    return net


def normalized(net, x):
    return net.BatchNormalization(x, floats(4), floats(4, seed=1), floats(4, seed=2), floats(4, seed=3) ** 2 + 0.5)


@pytest.mark.parametrize("bias", [None, floats(4)], ids=["no bias", "bias"])
def test_batch_norms_end_up_in_the_weights_and_one_bias(net, bias):
    y = normalized(net, normalized(net, net.Conv("x", WEIGHTS, bias)))
    assert census(optimized(net.build(y=y), FEEDS)) == {"Transpose": 2, "Conv": 1, "add": 1}


def test_a_matrix_product_absorbs_scales_and_shifts(net):
    y = net.Sub(net.Div(net.Add(net.MatMul("x", floats(5, 4)), floats(4)), 3.0), floats(4, seed=1))
    assert census(optimized(net.build(y=y), FEEDS)) == {"MatMul": 1, "add": 1}


def test_a_shared_convolution_is_not_computed_twice(net):
    x = net.Conv("x", WEIGHTS)
    found = census(optimized(net.build(y=net.Add(normalized(net, x), x)), FEEDS))
    assert (found["Conv"], found["mul"]) == (1, 1)


@pytest.mark.parametrize("factor", [floats(3), np.float32(np.inf)], ids=["along the width", "infinite"])
def test_other_factors_stay_outside(net, factor):
    assert census(optimized(net.build(y=net.Mul(net.Conv("x", WEIGHTS), factor)), FEEDS))["mul"] == 1


@pytest.mark.parametrize(
    ("op", "pads", "fill", "is_absorbed"),
    [
        ("Conv", [0, 0, 1, 2, 0, 0, 3, 0], 0.0, True),
        ("Conv", [0, 0, 1, 2, 0, 0, 3, 0], 1.0, False),
        ("Conv", [1, 0, 1, 1, 0, 0, 1, 1], 0.0, False),
        ("MaxPool", [0, 0, 1, 1, 0, 0, 1, 0], -np.inf, True),
        ("MaxPool", [0, 0, 1, 1, 0, 0, 1, 0], 0.0, False),
        ("AveragePool", [0, 0, 1, 1, 0, 0, 1, 0], 0.0, True),
    ],
)
def test_a_window_absorbs_neutral_padding(net, op, pads, fill, is_absorbed):
    weights = [WEIGHTS] if op == "Conv" else []
    y = net.node(op, net.Pad("x", pads, fill), *weights, kernel_shape=[3, 3], pads=[1, 0, 0, 1])
    assert census(optimized(net.build(y=y), FEEDS))["Pad"] == (not is_absorbed)


@pytest.mark.parametrize(("op", "outputs", "groups"), [("AveragePool", 0, 0), ("Conv", 4, 1), ("Conv", 3, 3)])
def test_padding_may_be_all_that_a_window_covers(target, op, outputs, groups):
    net = Net()
    padded = net.Pad(net.input("x", [1, 3, None, 5]), [0, 0, 2, 2] * 2)
    if op == "Conv":
        y = net.Conv(padded, floats(outputs, 3 // groups, 3, 3), floats(outputs), group=groups)
    else:
        y = net.AveragePool(padded, kernel_shape=[3, 3])
    assert_agrees(target, net.build(y=y), {"x": floats(1, 3, 2, 5)}, {"x": floats(1, 3, 0, 5)})
