"""What shares a kernel."""

import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, floats
from ulna.runtime.model import time_steps


def residual_block(net, x):
    y = net.Relu(net.Conv(x, floats(8, 8, 1, 1), floats(8)))
    return net.Relu(net.Add(net.Conv(y, floats(8, 8, 3, 3), pads=[1] * 4), net.Conv(y, floats(8, 8, 1, 1, seed=1))))


def swish_after_product(net, x):
    y = net.Add(net.MatMul(x, floats(6, 9)), floats(9))
    return net.Mul(y, net.Sigmoid(y))


def spelled_out_norm(net, x):
    centred = net.Sub(x, net.ReduceMean(x, [-1]))
    return net.Div(centred, net.Sqrt(net.Add(net.ReduceMean(net.Pow(centred, 2.0), [-1]), 1e-5)))


def joined_products(net, x):
    return net.Concat(net.Relu(net.MatMul(x, floats(6, 9))), net.MatMul(x, floats(6, 3)), axis=-1)


def moved_and_floored(net, x):
    return net.Floor(net.Gather(net.Transpose(net.Slice(x, [1], [5], [2], [2]), perm=[0, 3, 1, 2]), [3, 0], axis=1))


@pytest.mark.parametrize(
    ("layers", "kernels"),
    [
        (residual_block, ["copy", "conv", "conv", "conv", "copy"]),
        (swish_after_product, ["matmul"]),
        (spelled_out_norm, ["reduce"]),
        (lambda net, x: net.Softmax(x), ["reduce"]),
        (joined_products, ["matmul", "matmul"]),
        (moved_and_floored, ["map"]),
    ],
)
def test_layers_share_kernels(layers, kernels):
    net, x = Net(), floats(1, 8, 5, 6)
    model = ulna.load(net.build(y=layers(net, net.input("x", x.shape))), backends=["CpuAcc"])
    assert [str(each.step.kernel).split()[0] for each in time_steps(model, x)] == kernels


@pytest.mark.parametrize("follows_a_product", [False, True])
def test_a_long_chain_is_cut_into_kernels_of_bounded_size(follows_a_product):
    net = Net()
    y = net.input("x", [5])
    if follows_a_product:
        y = net.MatMul(y, np.eye(5, dtype=np.float32))
    for _ in range(1000):
        y = net.Add(net.Neg(y), 1.0)
    model, x = ulna.load(net.build(y=y), backends=["CpuAcc"]), np.arange(5, dtype=np.float32)
    assert 5 < len(time_steps(model, x)) < 30
    np.testing.assert_array_equal(model.run(x)["y"], x)


def test_a_cut_epilogue_is_right_on_every_backend(backend):
    net, x = Net(), np.arange(15, dtype=np.float32).reshape(3, 5)
    weights = np.arange(35, dtype=np.float32).reshape(5, 7)
    y, expected = net.MatMul(net.input("x", [3, 5]), weights), x @ weights
    for n in range(1, 200):
        y, expected = net.Add(net.Neg(y), float(n)), n - expected
    np.testing.assert_array_equal(backend.load(net.build(y=y)).run(x)["y"], expected)
