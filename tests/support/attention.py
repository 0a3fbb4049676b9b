"""Attention as files spell it. Each form takes a net and its queries, keys and values, and gives the result."""

import numpy as np

from tests.support.onnx import Net, floats

HEADS, DEPTH, COLUMNS = 2, 9, 20


def scores_of(net, q, k):
    return net.MatMul(q, net.Transpose(k, perm=[0, 1, 3, 2]))


def plain(net, q, k, v):
    return net.MatMul(net.Softmax(net.Mul(scores_of(net, q, k), 0.3)), v)


def without_softmax(net, q, k, v):
    return net.MatMul(net.Relu(scores_of(net, q, k)), v)


def with_late_values(net, q, k, v):
    weights = net.Softmax(scores_of(net, q, k))
    return net.MatMul(weights, net.MatMul(v, floats(COLUMNS, 5)))


def with_a_sum_that_drops_its_axis(net, q, k, v):
    powers = net.Exp(net.Tanh(scores_of(net, q, k)))
    total = net.Add(net.ReduceSum(powers, [-1], keepdims=0), 1.0)
    shifted = net.MatMul(net.Mul(powers, net.Unsqueeze(total, [-1])), v)
    return net.Div(shifted, net.Unsqueeze(total, [-1]))


def quantized(net, q, k, v):
    """Its scales are powers of two, so that every backend rounds alike."""

    def rounded(x, scale, zero_point):
        arguments = scale, np.uint8(zero_point)
        return net.DequantizeLinear(net.QuantizeLinear(x, *arguments), *arguments)

    q, k, v = (rounded(each, 1 / 32, 120 + i) for i, each in enumerate((q, k, v)))
    scores = rounded(scores_of(net, q, k), 1 / 8, 130)
    return net.MatMul(rounded(net.Softmax(scores), 1 / 256, 0), v)


def masked(net, q, k, v, mask):
    return net.MatMul(net.Softmax(net.Add(scores_of(net, q, k), mask)), v)


FORMS = [plain, without_softmax, with_late_values, with_a_sum_that_drops_its_axis, quantized]


def shapes(batch="batch", queries="queries", keys="keys", key_heads=HEADS):
    return {
        "q": (batch, HEADS, queries, DEPTH),
        "k": (batch, key_heads, keys, DEPTH),
        "v": (batch, key_heads, keys, COLUMNS),
    }


def model_of(form, input_shapes):
    net = Net()
    results = form(net, *(net.input(name, shape) for name, shape in input_shapes.items()))
    return net.build(**(results if isinstance(results, dict) else {"y": results}))


def feeds_of(input_shapes):
    return {name: floats(*shape, seed=i) for i, (name, shape) in enumerate(input_shapes.items())}
