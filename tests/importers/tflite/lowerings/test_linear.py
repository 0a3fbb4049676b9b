"""Convolutions and matrix products. Their 8-bit results must equal those of LiteRT's default kernels."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

import ulna
from tests.support.sampling import seeds
from tests.support.tflite import (
    Model,
    assert_agrees,
    assert_gives,
    constant,
    feed,
    op,
    quantization_for,
    random,
    random_feed,
    type_code,
)
from ulna import Quantization
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile
from ulna.importers.request import Request
from ulna.ir import ops

KINDS = {"float": np.float32, "int8": np.int8, "per-channel": np.int8, "uint8": np.uint8}


def product(rng, operator, kind, x, weights_shape, has_bias=True, **options):
    """An operator with random weights, scaled so that results are of about the input's size."""
    axis = 3 if operator == "DEPTHWISE_CONV_2D" else 0
    outputs = weights_shape[axis]
    size = math.sqrt(outputs / math.prod(weights_shape))
    if kind == "float":
        weights, bias = random(rng, weights_shape) * np.float32(size), random(rng, outputs)
        return op(operator, x, weights, bias if has_bias else None, **options)
    scales = (size / 100 * rng.uniform(0.5, 2, outputs if kind == "per-channel" else 1)).astype(np.float32)
    if kind == "uint8":
        weights = constant(random(rng, weights_shape, np.uint8), Quantization(scales, 119))
    else:
        weights = constant(rng.integers(-127, 128, weights_shape, np.int8), Quantization(scales, 0, axis))
    integers = rng.integers(-3000, 3000, outputs, np.int64 if x.dtype == np.int16 else np.int32)
    bias = constant(integers, Quantization(scales * np.float32(x.quantization.scale)))
    quantization = quantization_for(x.dtype, 7.3, 5)
    return op(operator, x, weights, bias if has_bias else None, quantization=quantization, **options)


@dataclass
class Convolution:
    """With no `outputs` it is depthwise."""

    shape: tuple
    outputs: int | None = None
    size: tuple = (3, 3)
    strides: tuple = (1, 1)
    dilations: tuple = (1, 1)
    padding: str = "SAME"
    activation: str = "NONE"
    groups: int = 1
    multiplier: int = 1

    def build(self, rng, kind, x=None):
        x, channels = x or random_feed(rng, self.shape, KINDS[kind]), self.shape[-1]
        options = {"padding": self.padding, "fused_activation_function": self.activation}
        options["stride_h"], options["stride_w"] = self.strides
        options["dilation_h_factor"], options["dilation_w_factor"] = self.dilations
        if self.outputs:
            return product(rng, "CONV_2D", kind, x, (self.outputs, *self.size, channels // self.groups), **options)
        shape = (1, *self.size, channels * self.multiplier)
        return product(rng, "DEPTHWISE_CONV_2D", kind, x, shape, depth_multiplier=self.multiplier, **options)


CONVOLUTIONS = {
    "pointwise": [
        Convolution((1, 7, 5, 19), 37, (1, 1), activation="RELU6"),
        Convolution((2, 6, 7, 3), 1, (1, 1), (2, 3)),
        Convolution((1, 1, 1, 70), 9, (1, 1), activation="RELU_N1_TO_1"),
    ],
    "strided": [
        Convolution((1, 12, 11, 3), 17, strides=(2, 2), activation="RELU"),
        Convolution((3, 9, 14, 5), 6, (2, 5), (1, 3), padding="VALID"),
    ],
    "window beyond the picture": [Convolution((1, 2, 3, 1), 4, (5, 7)), Convolution((1, 1, 2, 9), size=(5, 5))],
    "same padding counts the dilated size": [
        Convolution((1, 9, 10, 4), 5, dilations=(2, 2)),
        Convolution((1, 9, 10, 4), 5, dilations=(4, 4)),
        Convolution((1, 9, 10, 7), dilations=(2, 4)),
    ],
    "dilated and strided": [
        Convolution((1, 13, 12, 6), 3, (3, 2), (2, 3), (2, 3)),
        Convolution((1, 13, 12, 6), None, (2, 3), (3, 2), (3, 2), "VALID"),
    ],
    "grouped": [Convolution((2, 5, 6, 6), 10, groups=2), Convolution((1, 5, 4, 3), 6, (1, 2), groups=3)],
    "depthwise": [
        Convolution((1, 8, 9, 35), activation="RELU6"),
        Convolution((2, 9, 8, 16), size=(5, 5), strides=(2, 2)),
        Convolution((1, 6, 7, 1), size=(2, 4), padding="VALID"),
    ],
    "depth multiplier": [Convolution((1, 6, 5, 5), multiplier=3), Convolution((2, 7, 5, 1), multiplier=8)],
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(target, name, kind):
    rng = np.random.default_rng(0)
    assert_agrees(target, *(case.build(rng, kind) for case in CONVOLUTIONS[name]), steps=0)


@pytest.mark.parametrize("seed", seeds(12, 36))
def test_random_convolutions(target, seed):
    rng = np.random.default_rng(seed)
    size, strides, dilations = (rng.integers(1, high, 2).tolist() for high in (5, 4, 3))
    shape = (int(rng.integers(1, 3)), *rng.integers(7, 16, 2).tolist(), int(rng.integers(1, 40)))
    settings = (size, strides, dilations, str(rng.choice(["SAME", "VALID"])), str(rng.choice(["NONE", "RELU6"])))
    cases = [Convolution(shape, int(rng.integers(1, 70)), *settings), Convolution(shape, None, *settings)]
    assert_agrees(target, *(case.build(rng, list(KINDS)[seed % 4]) for case in cases), steps=0)


@pytest.mark.parametrize("kind", ["float", "per-channel"])
def test_dynamic_batch_and_sides(target, kind):
    rng = np.random.default_rng(0)
    x = random_feed(rng, (1, 8, 8, 5), KINDS[kind], dynamic_axes=[0, 1, 2])
    first = Convolution((1, 8, 8, 5), 7, strides=(2, 2)).build(rng, kind, x)
    second = Convolution((1, 4, 4, 7), strides=(2, 1)).build(rng, kind, first)
    others = [{x: random(rng, shape, x.dtype)} for shape in [(2, 7, 13, 5), (1, 1, 1, 5)]]
    assert_agrees(target, second, steps=0, other_feeds=others)


@pytest.mark.parametrize("kind", ["float", "per-channel", "uint8"])
def test_padding_before_a_convolution(target, kind):
    rng = np.random.default_rng(0)
    padded = op("PAD", random_feed(rng, (1, 6, 7, 3), KINDS[kind]), [[0, 0], [1, 2], [0, 3], [0, 0]])
    assert_agrees(target, Convolution((1, 9, 10, 3), 5, strides=(2, 2)).build(rng, kind, padded), steps=0)


def test_int16_activations(target):
    rng = np.random.default_rng(0)
    x = random_feed(rng, (1, 6, 7, 5), np.int16)
    results = [Convolution((1, 6, 7, 5), outputs).build(rng, "per-channel", x) for outputs in (9, None)]
    dense = product(rng, "FULLY_CONNECTED", "int8", x, (3, 35), quantized_bias_type=type_code(np.int64))
    assert_agrees(target, *results, dense, plain=True)


@pytest.mark.parametrize("kind", KINDS)
def test_fully_connected(target, kind):
    rng = np.random.default_rng(0)

    def layer(shape, weights_shape, **options):
        return product(rng, "FULLY_CONNECTED", kind, random_feed(rng, shape, KINDS[kind]), weights_shape, **options)

    assert_agrees(
        target,
        layer((1, 67), (33, 67), fused_activation_function="RELU"),
        layer((5, 3), (1, 3), has_bias=False),
        layer((2, 3, 4), (5, 6), keep_num_dims=False),
        layer((2, 3, 9), (17, 9), keep_num_dims=True, fused_activation_function="RELU6"),
        steps=0,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize(("adj_x", "adj_y"), [(False, False), (True, False), (False, True), (True, True)])
def test_batch_matmul(target, dtype, adj_x, adj_y):
    rng = np.random.default_rng(0)
    a = random_feed(rng, (2, 1, *((7, 5) if adj_x else (5, 7))), dtype)
    b = random_feed(rng, (3, *((6, 7) if adj_y else (7, 6))), dtype, shift=3)
    result = op("BATCH_MATMUL", a, b, quantization=quantization_for(dtype, 30), adj_x=adj_x, adj_y=adj_y)
    assert_agrees(target, result, plain=True)


def test_float16_and_int8_weights_behind_dequantize(target):
    rng = np.random.default_rng(0)
    halves = op("DEQUANTIZE", random(rng, (5, 9), np.float16), dtype=np.float32)
    integers = op("DEQUANTIZE", constant(random(rng, (5, 9), np.int8), Quantization(0.01)), dtype=np.float32)
    x = random_feed(rng, (3, 9))
    assert_agrees(target, op("FULLY_CONNECTED", x, halves, None), op("FULLY_CONNECTED", x, integers, None))


def test_a_float_input_meets_quantized_weights_unrounded(target):
    x, weights = np.float32([[1000, 0.125]]), constant(np.int8([[1, 4], [-2, 8]]), Quantization((0.5, 0.25), 0, 0))
    assert_gives(
        target, [(op("FULLY_CONNECTED", feed(x), weights, np.float32([1, 2])), np.float32([[501.25, -497.75]]))]
    )


def test_pairs_of_products_do_not_saturate(target):
    x, weights = feed(np.uint8([[210, 198, 234]]), Quantization(1.0)), np.int8([[-81, -80, 127]])
    total = op("FULLY_CONNECTED", x, constant(weights, Quantization(1.0)), dtype=np.int16, quantization=Quantization(1))
    assert_gives(target, [(total, np.int16([[-3132]]))])


def test_scales_follow_the_output_axis(target):
    x, ones = feed(np.full((1, 2, 2, 2), 1, np.int8), Quantization(1.0)), np.ones((2, 2, 2, 2), np.int8)
    options = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
    full = op("CONV_2D", x, constant(ones, Quantization((1, 3), 0, 0)), None, **options)
    depthwise = op("DEPTHWISE_CONV_2D", x, constant(ones[:1], Quantization((1, 3), 0, 3)), None, **options)
    assert_gives(target, [(full, np.int8([[[[8, 24]]]])), (depthwise, np.int8([[[[4, 12]]]]))])


@pytest.mark.parametrize("kind", ["int8", "per-channel", "uint8"])
def test_quantized_products_and_their_biases_stay_integers(kind):
    rng = np.random.default_rng(0)
    x = Convolution((1, 5, 5, 3), 4, activation="RELU6").build(rng, kind)
    x = Convolution((1, 5, 5, 4), multiplier=2).build(rng, kind, x)
    model = Model(product(rng, "FULLY_CONNECTED", kind, x, (3, 8)))
    nodes = optimize(ModelFile(model.content).read(Request())).nodes
    products = [node for node in nodes if isinstance(node.op, ops.Conv | ops.MatMul)]
    biased = [node for node in nodes if any(each in products for each in node.inputs)]
    assert [node.dtype for node in products + biased] == [np.int32] * 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights_format": 1}, "SHUFFLED4x16INT8"),
        ({"quant_spec": [1]}, "quant_spec"),
        ({"fused_activation_function": "TANH"}, "fused TANH"),
        ({"fused_activation_function": 9}, "fused_activation_function 9"),
    ],
)
def test_options_that_are_not_implemented_are_refused(options, message):
    ones = np.ones((2, 2), np.float32)
    with pytest.raises(ulna.UnsupportedError, match=f"FULLY_CONNECTED.*{message}"):
        ulna.load(Model(op("FULLY_CONNECTED", feed(ones), ones, **options)).content, backends=["CpuRef"])


def test_convolutions_of_volumes(target):
    rng = np.random.default_rng(0)
    x, weights = random_feed(rng, (2, 5, 6, 7, 3)), random(rng, (2, 3, 2, 3, 5))
    strides = {"stride_d": 1, "stride_h": 2, "stride_w": 3}
    dilations = {"dilation_d_factor": 3, "dilation_h_factor": 1, "dilation_w_factor": 2}
    assert_agrees(
        target,
        op("CONV_3D", x, weights, random(rng, 5), padding="SAME", fused_activation_function="RELU6", **strides),
        *(op("CONV_3D", x, weights, None, padding=padding, **strides, **dilations) for padding in ("SAME", "VALID")),
        plain=True,
    )
