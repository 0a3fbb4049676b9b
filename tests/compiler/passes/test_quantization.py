"""Scales are powers of two here, so float arithmetic on the dequantized tensors is exact and the answers are equal."""

import numpy as np

from tests.support.graphs import census, nodes_of, optimized
from tests.support.onnx import Net, floats, integers
from tests.support.onnx_cases import cases
from ulna.ir import ops

FEEDS = {"x": (floats(1, 4, 5, 6) * 40).astype(np.int8)}


def between_integers(layer, scale):
    net = Net()
    x = net.DequantizeLinear(net.input("x", [1, 4, 5, 6], np.int8), 0.25, np.int8(-3))
    return optimized(net.build(y=net.QuantizeLinear(layer(net, x), scale, np.int8(-3))), FEEDS)


def weights(net, *shape):
    return net.DequantizeLinear((floats(*shape) * 30).astype(np.int8), 2.0**-6)


@cases(
    {
        "convolution": lambda net, x: net.Relu(net.Conv(x, weights(net, 3, 4, 2, 2))),
        "padded convolution": lambda net, x: net.Conv(net.Pad(x, [0, 0, 1, 1] * 2), weights(net, 3, 4, 3, 3)),
        "product": lambda net, x: net.MatMul(x, weights(net, 6, 7)),
        "transposed product": lambda net, x: net.Gemm(net.Flatten(x), weights(net, 7, 120), transB=1),
        "grouped transposed convolution": lambda net, x: net.ConvTranspose(
            x, weights(net, 4, 3, 2, 1), group=2, strides=[2, 2]
        ),
    }
)
def test_products_of_dequantized_tensors_are_integer_products(row):
    graph = between_integers(row, scale=1.0)
    (product,) = nodes_of(graph, ops.Conv | ops.MatMul)
    assert [each.dtype for each in (*product.inputs, product)] == [np.int8, np.int8, np.int32]
    assert product.op.zero_point == -3
    assert not {"Pad", "max"} & census(graph).keys()


def test_a_grouped_transposed_convolution_keeps_its_scales_and_zero_points_for_each_channel():
    def layer(net, x):
        stored, scales, zero_points = (
            integers(np.uint8, 4, 3, 3, 2),
            [2.0**-7, 2.0**-8, 2.0**-9],
            np.uint8([90, 128, 170]),
        )
        return net.ConvTranspose(x, net.DequantizeLinear(stored, scales, zero_points, axis=1), group=2, strides=[2, 3])

    (product,) = nodes_of(between_integers(layer, scale=1.0), ops.Conv)
    assert product.dtype == np.int32


@cases(
    {
        "gather": lambda net, x: net.Gather(x, [2, 0], axis=1),
        "slice": lambda net, x: net.Slice(x, [1], [3], [2]),
        "max pool": lambda net, x: net.MaxPool(x, kernel_shape=[2, 2]),
        "concat": lambda net, x: net.Concat(x, x, axis=3),
    }
)
def test_movement_between_equal_scales_never_leaves_the_integers(row):
    assert not nodes_of(between_integers(row, scale=0.25), ops.Map)
