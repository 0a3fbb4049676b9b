import numpy as np
import pytest

from tests.support.cpu import kernels_that_agree
from tests.support.onnx import Net, feeds_for, floats, integers, one_node

CONVOLUTIONS = {
    "depthwise, 1-D": ((2, 37, 30), (37, 1, 5), {"group": 37, "pads": [4, 3], "dilations": [2]}),
    "depthwise, 3-D": ((1, 9, 4, 5, 6), (9, 1, 3, 3, 3), {"group": 9, "pads": [1] * 6, "strides": [1, 2, 2]}),
    "depthwise, 13x13": ((1, 10, 9, 15), (10, 1, 13, 13), {"group": 10, "pads": [6] * 4}),
    "one channel": ((2, 1, 9, 43), (1, 1, 3, 5), {"pads": [1, 2, 0, 1], "strides": [1, 2]}),
    "one output": ((2, 19, 41), (1, 19, 7), {"pads": [3, 3]}),
}


def is_fold(kernels):
    return "reduce" in kernels and "conv" not in kernels and "matmul" not in kernels


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_with_one_column_is_a_fold(isa, name, dynamic):
    shape, taps, settings = CONVOLUTIONS[name]
    net = Net()
    x = net.input("x", [shape[0], shape[1], *shape[2:-1], None if dynamic else shape[-1]])
    y = net.Conv(x, floats(*taps), floats(taps[0]), **settings)
    assert is_fold(kernels_that_agree(isa, net.build(y=net.Relu(y), z=net.Neg(y)), {"x": floats(*shape)}))


def test_so_is_a_depthwise_layer_with_fed_weights(isa):
    operands = floats(1, 12, 7, 8), floats(12, 1, 3, 2)
    assert is_fold(kernels_that_agree(isa, one_node("Conv", *operands, group=12, pads=[1] * 4), feeds_for(*operands)))


def test_bytes_are_padded_with_their_zero_point(isa):
    net = Net()
    y = net.ConvInteger(
        net.input("x", [1, 20, 9], np.uint8), integers(np.int8, 20, 1, 5), np.uint8(77), group=20, pads=[2, 2]
    )
    assert is_fold(kernels_that_agree(isa, net.build(y=y), {"x": integers(np.uint8, 1, 20, 9)}))


def test_an_input_that_is_all_padding_is_not_read(isa):
    net = Net()
    padded = net.Pad(net.input("x", [1, 8, "length"]), [0, 0, 2] * 2)
    model = net.build(y=net.Conv(padded, floats(8, 1, 3), floats(8), group=8))
    assert is_fold(kernels_that_agree(isa, model, {"x": floats(1, 8, 5)}, {"x": floats(1, 8, 0)}))


@pytest.mark.parametrize("shapes", [[(37, 50), (50,)], [(9, 1, 21), (9, 21, 1)], [(2, 3, 5000), (1, 5000, 1)]])
def test_a_product_with_one_column_is_a_fold(isa, shapes):
    operands = [floats(*shape) for shape in shapes]
    assert is_fold(kernels_that_agree(isa, one_node("MatMul", *operands), feeds_for(*operands)))
