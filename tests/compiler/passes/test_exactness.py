"""No rewrite may overflow, or round what the model computes exactly. The right values come from float64 or int64."""

import numpy as np
import pytest

import ulna
from tests.support import tflite
from tests.support.graphs import census
from tests.support.onnx import Net, floats
from tests.support.onnx_cases import cases
from ulna import Quantization
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile

F = np.float32
LOWEST, HIGHEST = np.finfo(F).min, np.finfo(F).max
BYTES = np.arange(256, dtype=np.uint8)
EYE, TRAINED = np.eye(16, dtype=F), floats(16, 16)


def model_of(build, feeds, is_dynamic=False):
    net = Net()
    inputs = [net.input(f"x{i}", [None] * x.ndim if is_dynamic else x.shape, x.dtype) for i, x in enumerate(feeds)]
    return net.build(y=build(net, *inputs))


def answer(target, build, *feeds, is_dynamic=False):
    return target.load(model_of(build, feeds, is_dynamic)).run({f"x{i}": x for i, x in enumerate(feeds)})["y"]


def assert_right(target, row, rtol=0):
    build, *feeds, expected = row
    found = answer(target, build, *feeds)
    np.testing.assert_allclose(found, np.broadcast_to(expected, found.shape), rtol=rtol, atol=0, equal_nan=False)


FLAT = np.tile(BYTES.reshape(256, 1, 1, 1), (1, 1, 7, 7))
BOX = np.ones((1, 1, 7, 7), F)
EDGE = np.tile(F([1, -1]), (8, 1, 1, 1))
WHOLE = np.arange(64, dtype=F).reshape(4, 16)


@cases(
    {
        "box filter": (lambda net, x: net.Div(net.Conv(x, BOX), 49.0), F(FLAT), FLAT[..., :1, :1]),
        "mask times a large factor": (
            lambda net, x: net.Mul(net.Sub(net.MatMul(x, EYE), 3.0), 1e9 + 64),
            3 * EYE,
            (3 * EYE - 3) * F(1e9 + 64),
        ),
        "lowest float": (lambda net, x: net.Mul(net.MatMul(x, TRAINED * 9), LOWEST), 0 * EYE, 0),
        "small factor": (
            lambda net, x: net.Mul(net.MatMul(x, TRAINED * F(1e-25)), 1e-20),
            EYE * 2.0**100,
            TRAINED * F(1e-25) * F(2.0**100) * F(1e-20),
        ),
        "biases that cancel": (
            lambda net, x: net.Add(net.Add(net.MatMul(x, EYE), -1e9), 0.5),
            np.full((4, 16), 1e9, F),
            0.5,
        ),
        "rounding by a large bias": (
            lambda net, x: net.Sub(net.Add(net.MatMul(x, TRAINED), 1.5 * 2**23), 1.5 * 2**23),
            EYE,
            np.rint(TRAINED),
        ),
        "bias after terms that cancel": (
            lambda net, x: net.Conv(x, np.tile(EDGE, (1, 8, 1, 1)), np.full(8, 0.1, F)),
            np.full((1, 8, 4, 9), 255, F),
            F(0.1),
        ),
        "bias of a depthwise edge detector": (
            lambda net, x: net.Conv(x, EDGE, np.full(8, 0.1, F), group=8),
            np.full((1, 8, 4, 9), 255, F),
            F(0.1),
        ),
        "batch norm at its mean": (
            lambda net, x: net.BatchNormalization(x, F([1.3]), F([0.25]), F([1000.1]), F([1e-6])),
            np.full((2, 1, 4), 1000.1, F),
            0.25,
        ),
        "batch norm with a large factor": (
            lambda net, x: net.BatchNormalization(x, F([2.0**126]), F([0]), F([0]), F([2.0**-20]), epsilon=0.0),
            np.full((2, 1, 4), 2.0**-30, F),
            2.0**106,
        ),
        "gate with a divisor": (
            lambda net, x: net.Div(net.Mul(y := net.MatMul(x, EYE), net.Min(y, 41.0)), 41.0),
            WHOLE + 41,
            WHOLE + 41,
        ),
    }
)
def test_constants_after_a_product_are_applied_as_written(target, row):
    assert_right(target, row)


def real(net, x, scale=1.0, zero_point=None):
    return net.DequantizeLinear(x, F(scale), zero_point)


def as_bytes(net, x, scale, zero_point=0):
    return net.QuantizeLinear(x, F(scale), np.uint8(zero_point))


MULTIPLES = np.arange(0, 256, 41, dtype=np.uint8)


@cases(
    {
        "quotient": (lambda net, x: net.Div(real(net, x), 41.0), MULTIPLES, np.arange(7)),
        "quotient of two": (lambda net, x, y: net.Div(real(net, x), real(net, y)), BYTES[1:], BYTES[1:], 1),
        "floor of a quotient": (
            lambda net, x: as_bytes(net, net.Floor(net.Div(real(net, x), 41.0)), 1),
            BYTES,
            BYTES // 41,
        ),
        "mask": (
            lambda net, x: as_bytes(net, net.Mul(net.Sub(1.0, net.Div(real(net, x), 41.0)), 1e9), 1),
            np.uint8([41, 0]),
            [0, 255],
        ),
        "mean": (lambda net, x: net.GlobalAveragePool(real(net, x)), FLAT[..., :3], FLAT[..., :1, :1]),
        "box filter": (
            lambda net, x: net.Div(net.Conv(real(net, x), real(net, np.int8(BOX))), 49.0),
            FLAT,
            FLAT[..., :1, :1],
        ),
        "int32 zero point": (
            lambda net, x: real(net, x, 1, np.int32(-(2**30))),
            np.int32([2**30, 0]),
            [2.0**31, 2.0**30],
        ),
        "largest of none": (lambda net, x: net.ReduceMax(real(net, x), [1]), np.zeros((2, 0), np.uint8), -np.inf),
    }
)
def test_floats_from_integers_stay_exact(target, row):
    assert_right(target, row)


POWERS = np.exp((BYTES - 255.0) * F(0.2))


def test_a_float_softmax_of_bytes_keeps_its_small_chances(target):
    assert_right(target, (lambda net, x: net.Softmax(real(net, x, 0.2)), BYTES, POWERS / POWERS.sum()), rtol=1e-5)


def test_a_quantized_logarithm_sees_the_small_chances(target):
    found = answer(target, lambda net, x: as_bytes(net, net.Neg(net.Log(net.Softmax(real(net, x, 0.2)))), 0.25), BYTES)
    np.testing.assert_allclose(found, -4 * np.log(POWERS / POWERS.sum()), atol=0.501)


def test_a_long_softmax_of_bytes_is_right_to_16_bits(target):
    x = np.uint8([255] + [147] * 2**18)
    found = answer(target, lambda net, x: net.QuantizeLinear(net.Softmax(real(net, x, 0.2)), 2.0**-16, np.uint16(0)), x)
    assert found[0] == round(2**16 / (1 + 2**18 * POWERS[147]))


def test_a_softmax_that_is_requantized_uses_a_table():
    def build(net, x):
        return as_bytes(net, net.Flatten(net.Softmax(real(net, x, 0.2))), 1 / 256)

    assert census(optimize(ModelFile(model_of(build, [FLAT])).read()))["Gather"] == 1


def binary(op, a_scale, b_scale, y_scale, b_zero=0):
    def build(net, a, b):
        return as_bytes(net, net.node(op, real(net, a, a_scale), real(net, b, b_scale, np.uint8(b_zero))), y_scale, 9)

    return build


A, B = np.uint8([0, 1, 40, 85]), np.uint8([255, 255, 255, 1])


@cases(
    {
        "add a mask": (binary("Add", 0.001, HIGHEST / 255, 0.001, b_zero=255), A, B, [9, 10, 49, 0]),
        "subtract a mask": (binary("Sub", 0.001, HIGHEST / 255, 0.001, b_zero=255), A, B, [9, 10, 49, 255]),
        "terms that cancel": (binary("Sub", 3, 1, 1.1e-7), A, 3 * A, 9),
        "multiply by zero": (binary("Mul", 1e30, 1e30, 1), A, np.uint8([5, 0, 0, 1]), [9, 9, 9, 255]),
        "divide by little": (binary("Div", 2e-30, 2e-30, 1), A, np.uint8([1, 1, 2, 5]), [9, 10, 29, 26]),
        "divide a mask by the lowest float": (
            lambda net, x: as_bytes(
                net, net.Div(net.Add(*[real(net, each, 2.0**119) for each in (x, A)]), LOWEST), 2**-9, 200
            ),
            A,
            [200, 198, 120, 30],
        ),
        "requantize": (lambda net, x: as_bytes(net, real(net, x, 1e30), 1e-30, 9), A, [9, 255, 255, 255]),
        "subnormal step": (lambda net, x: as_bytes(net, net.Abs(real(net, x)), 1e-40, 9), A, [9, 255, 255, 255]),
        "product": (
            lambda net, x: net.QLinearMatMul(x, 1e20, A[0], np.uint8([[1]]), 1e10, A[0], 1e-20, np.uint8(9)),
            A.reshape(4, 1),
            [[9], [255], [255], [255]],
        ),
    }
)
def test_extreme_scales_do_not_overflow(target, row):
    assert_right(target, row)


LONG = 2**17 + 5
FULL = np.full((2, LONG), 255, np.uint8)
COLUMNS = np.tile(np.int8([127, -128, 1]), (LONG, 1))
TOTALS = 255 * COLUMNS.sum(0, np.int64)
ONE, ZERO = F(1), np.uint8(0)
BIASES = np.int32([2**31 - 9, -(2**31) + 9, 7])
BIASED = 255 * 64 * COLUMNS[0].astype(np.int64) + BIASES


def microsoft(net, op, *operands):
    return net.node(op, *operands, domain="com.microsoft")


@cases(
    {
        "constant weights": (lambda net, x: net.MatMul(real(net, x), real(net, COLUMNS)), FULL, TOTALS),
        "two inputs": (lambda net, x, w: net.MatMul(real(net, x), real(net, w)), FULL, FULL.T.copy(), 255**2 * LONG),
        "convolution": (
            lambda net, x: net.Conv(real(net, x), real(net, COLUMNS.T[..., None])),
            FULL[..., None],
            TOTALS[:, None],
        ),
        "bias": (
            lambda net, x: net.Add(net.MatMul(real(net, x), real(net, COLUMNS[:64])), real(net, BIASES)),
            FULL[:, :64],
            BIASED,
        ),
        "bias that cancels a long sum": (
            lambda net, x: net.Add(net.MatMul(real(net, x), real(net, COLUMNS[:, :1])), real(net, -BIASES[:1])),
            FULL,
            TOTALS[0] - int(BIASES[0]),
        ),
        "QGemm": (
            lambda net, x: microsoft(net, "QGemm", x, ONE, ZERO, COLUMNS[:64], ONE, np.int8(0), BIASES),
            FULL[:, :64],
            BIASED,
        ),
        "zero points at run time": (
            lambda net, x, zero: microsoft(net, "MatMulIntegerToFloat", x, 0 * FULL.T, ONE, ONE, zero, np.uint8(255)),
            FULL,
            np.array(1, np.uint8),
            -254 * 255 * LONG,
        ),
        "QLinearConv": (
            lambda net, x: net.QLinearConv(
                x, ONE, ZERO, COLUMNS[:64].T[..., None], ONE, np.int8(0), 2.0**25, np.uint8(128), BIASES
            ),
            FULL[:, :64, None],
            [[192], [64], [128]],
        ),
        "MatMulInteger wraps": (lambda net, x: net.MatMulInteger(x, COLUMNS), FULL, TOTALS.astype(np.int32)),
    }
)
def test_sums_that_stand_for_floats_do_not_wrap(target, row):
    assert_right(target, row, rtol=2e-7)


def test_a_dynamic_inner_axis_may_have_any_length(target):
    feeds = [FULL[None], COLUMNS[None]]
    model = target.load(model_of(lambda net, x, w: net.MatMul(real(net, x), real(net, w)), feeds, is_dynamic=True))
    for length in (3, 0, 2**15, LONG):
        found = model.run({"x0": FULL[None, :, :length], "x1": COLUMNS[None, :length]})["y"]
        np.testing.assert_array_equal(found, F([[TOTALS // LONG * length] * 2]))


def test_quantized_attention_over_a_dynamic_length_stays_one_product():
    def build(net, scores, values):
        return net.MatMul(real(net, as_bytes(net, net.Softmax(scores), 1 / 255), 1 / 255), real(net, values))

    assert census(optimize(ModelFile(model_of(build, [EYE, FULL], is_dynamic=True)).read()))["MatMul"] == 1


@pytest.mark.parametrize(("dtype", "bias_type"), [(np.int8, np.int32), (np.int16, np.int64)])
def test_a_tflite_bias_at_its_limit_keeps_its_sign(target, dtype, bias_type):
    limit = np.iinfo(bias_type).max
    x = tflite.feed(np.full((1, 64), 100, dtype), quantization=Quantization(1.0))
    weights = tflite.constant(np.int8([[90] * 64, [-90] * 64]), quantization=Quantization(1.0))
    bias = tflite.constant(np.array([limit, -limit], bias_type), quantization=Quantization(1.0))
    model = tflite.Model(tflite.op("FULLY_CONNECTED", x, weights, bias, quantization=Quantization(limit / 50)))
    (found,) = target.load(model.content).run(model.feeds).values()
    assert found.tolist() == [[50, -50]]


@cases(
    {
        "infinite": (F([[-np.inf, -np.inf, 1, 1]]), [[-np.inf] * 5 + [1] * 3]),
        "far apart": (F([[-(2.0**127), 2.0**127]]), np.array([[-1, -0.5, 0.5, 1]]) * 2.0**127),
    }
)
def test_linear_resizing_takes_extreme_neighbours(target, row):
    assert_right(target, (lambda net, x: net.Resize(x, None, [1.0, 2.0], mode="linear"), *row))


def test_sampling_at_a_pixel_ignores_its_neighbours(target):
    picture, grid = F([[[[1, np.inf, 3], [np.nan, 5, 6]]]]), F([[[[-1, -1], [0, 1], [1, -1]]]])
    assert_right(target, (lambda net, x: net.GridSample(x, grid, align_corners=1), picture, [1, 5, 3]))


def test_a_quantized_tensor_may_have_the_most_axes_that_numpy_allows():
    net, x = Net(), np.int8([-3, 4]).reshape(*[1] * 63, 2)
    reals = net.Abs(net.DequantizeLinear(net.input("x", x.shape, np.int8), 0.5))
    content = net.build(y=net.QuantizeLinear(reals, 0.25, np.int8(0)))
    y = ulna.load(content, backends=["CpuRef"], limits=ulna.Limits(rank=64)).run(x)["y"]
    assert y.ravel().tolist() == [6, 8]
