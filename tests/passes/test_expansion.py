"""The promise of `docs/numerics.md`: for the same integer inputs, a layer gives the same integers everywhere."""

import numpy as np

from tests.support.onnx import Net, assert_same_bits, floats
from tests.support.onnx_quantized import integers
from tests.support.targets import Target

SHAPE = (2, 8, 21, 19)
FEEDS = {"a": integers(np.uint8, *SHAPE), "b": integers(np.int8, *SHAPE, seed=1), "x": floats(*SHAPE)}


def every_kind_of_layer():
    """The scales are short decimals, so that many results fall beside a tie, where one other rounding would show."""
    net, scales = Net(), np.float32(np.arange(1, 9) / 1000)
    a = net.DequantizeLinear(net.input("a", SHAPE, np.uint8), 0.03, np.uint8(117))
    b = net.DequantizeLinear(net.input("b", SHAPE, np.int8), 0.05, np.int8(-6))
    x = net.input("x", SHAPE)
    bias = net.DequantizeLinear(integers(np.int16, 8).astype(np.int32), scales * np.float32(0.03), axis=0)
    dynamic, _, zero_point = net.DynamicQuantizeLinear(x, outputs=3)

    def weights(*shape):
        return net.DequantizeLinear(integers(np.int8, *shape), scales, axis=0)

    layers = {
        "convolution": (net.Relu(net.Conv(a, weights(8, 8, 3, 3), bias, pads=[1] * 4)), 0.12),
        "depthwise": (net.Conv(a, weights(8, 1, 3, 3), bias, group=8), 0.06),
        "product": (net.MatMul(a, net.Transpose(b, perm=[0, 1, 3, 2])), 0.9),
        "add": (net.Add(a, b), 0.1),
        "subtract": (net.Sub(a, b), 0.1),
        "multiply": (net.Mul(a, b), 0.15),
        "divide": (net.Div(a, b), 0.04),
        "requantize": (a, 0.06),
        "movement": (net.Concat(a, b, axis=1), 0.1),
        "max": (net.MaxPool(a, kernel_shape=[2, 2]), 0.06),
        "sum": (net.ReduceSum(a, [3]), 0.3),
        "mean": (net.ReduceMean(b, [1]), 0.025),
        "average pool": (net.AveragePool(a, kernel_shape=[3, 3], pads=[1] * 4), 0.02),
        "softmax": (net.Softmax(b), 0.005),
        "resize": (net.Resize(a, None, None, [2, 8, 30, 38], mode="linear"), 0.03),
        "function": (net.Tanh(a), 0.01),
        "float": (x, 0.03),
    }
    results = {name: net.QuantizeLinear(y, scale, np.int8(-3)) for name, (y, scale) in layers.items()}
    return net.build(**results, dynamic=net.MatMulInteger(dynamic, integers(np.int8, 19, 20), zero_point))


def test_every_target_gives_the_same_integers(target):
    model = every_kind_of_layer()
    found, expected = target.load(model).run(FEEDS), Target("CpuRef").load(model).run(FEEDS)
    for name, integers_of_layer in expected.items():
        assert len(np.unique(integers_of_layer)) > 50, f"{name} saturates, so it would hide a difference"
        assert_same_bits(found[name], integers_of_layer)
