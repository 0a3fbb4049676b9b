import numpy as np
import pytest
from onnx import TensorProto

import ulna
from tests.support.onnx import Constant, Net, assert_same_bits, floats, one_node, run_onnxruntime
from tests.support.onnx_cases import case, cases

X = floats(2, 3, 19) * 30
BYTES = X.astype(np.int8)
SCALES, ZEROS = np.float32([0.5, 0.11, 3]), np.int8([-5, 0, 100])


@cases(
    {
        "to uint8 by default": case("QuantizeLinear", X, Constant(0.3), opset=10),
        "to int8": case("QuantizeLinear", X, Constant([0.3]), Constant(np.int8([-7]))),
        "to the named type": case("QuantizeLinear", X, Constant(0.001), output_dtype=TensorProto.INT16),
        "along an axis": case("QuantizeLinear", X, Constant(SCALES), Constant(ZEROS), dynamic=True),
        "along the last axis": case("QuantizeLinear", floats(5, 3) * 50, Constant(SCALES), axis=-1),
        "with parameters as inputs": case("QuantizeLinear", X, SCALES, ZEROS),
        "with a negative scale": case("QuantizeLinear", X, Constant(-0.3), Constant(np.int8(1))),
        "from int8": case("DequantizeLinear", BYTES, Constant(0.3), Constant(np.int8(-7))),
        "from int32": case("DequantizeLinear", np.int32([-(2**30), 5]), Constant(0.3)),
        "from an axis": case("DequantizeLinear", BYTES, Constant(SCALES), Constant(ZEROS), axis=-2),
        "from one scale and several zeros": case("DequantizeLinear", BYTES, Constant([0.5] * 3), Constant(ZEROS)),
        "from parameters as inputs": case("DequantizeLinear", BYTES, SCALES, ZEROS),
        "to halves": case("DequantizeLinear", BYTES, Constant(np.float16(0.3))),
    }
)
def test_agrees_with_onnxruntime(target, row):
    row.assert_agrees(target)


@cases(
    {
        "halves just past a tie": (np.float16([0.0500183, -0.0500183]), np.float16(0.0999756), 21, [1, -1]),
        "halves divided as halves": (np.float16([0.0500183, -0.0500183]), np.float16(0.0999756), 23, [1, -1]),
        "saturation": (np.float32([-129, -128, 1e20, -np.inf]), np.float32(1), 21, [-128, -128, 127, -128]),
        "ties go to even": (np.float32([0.5, 1.5, 2.7]), np.float32(1), 21, [0, 2, 3]),
    }
)
def test_known_quantizations(target, row):
    x, scale, opset, expected = row
    model = target.load(one_node("QuantizeLinear", x, Constant(scale), Constant(np.int8(0)), opset=opset))
    for _ in range(2):
        assert_same_bits(model.run(x)["y0"], np.int8(expected))


def test_quantization_in_blocks_is_refused():
    with pytest.raises(ulna.UnsupportedError, match="blocks"):
        ulna.load(one_node("DequantizeLinear", BYTES, Constant(floats(2, 1, 19)), block_size=3), backends=["CpuRef"])


def test_byte_products_do_not_saturate_at_16_bits(target):
    net = Net()
    a = net.DequantizeLinear(net.input("a", [1, 3], np.uint8), 1.0)
    model = target.load(net.build(y=net.MatMul(a, net.DequantizeLinear(np.int8([[-81], [-80], [127]]), 1.0))))
    for _ in range(2):
        assert model.run(np.uint8([[210, 198, 234]]))["y"].tolist() == [[-3132]]


@pytest.mark.parametrize("groups", [1, 6])
def test_a_convolution_has_a_scale_for_each_output(target, groups):
    """The scales are powers of two, so ONNX Runtime's float arithmetic is exact and the integers must be equal."""
    rng, net = np.random.default_rng(groups), Net()
    x, scales = rng.integers(0, 256, (2, 6, 7, 5), np.uint8), np.float32(2.0 ** -np.arange(6, 12))
    real = net.DequantizeLinear(net.input("x", x.shape, np.uint8), 0.5, np.uint8(120))
    weights = net.DequantizeLinear(rng.integers(-127, 128, (6, 6 // groups, 3, 3), np.int8), scales, axis=0)
    bias = net.DequantizeLinear(rng.integers(-999, 999, 6, np.int32), scales / 2, axis=0)
    y = net.Relu(net.Conv(real, weights, bias, group=groups, pads=[1] * 4))
    model = net.build(y=net.QuantizeLinear(y, 2.0, np.uint8(9)))
    loaded = target.load(model)
    for _ in range(2):
        assert_same_bits(loaded.run(x)["y"], run_onnxruntime(model, {"x": x})["y"])
