"""Layers on quantized tensors, against LiteRT and against Ulna's own reading of the same TFLite model."""

from collections import Counter

import numpy as np
import pytest
from flatbuffers import flexbuffers

from tests.network.harness import REFERENCE, load, with_outputs
from tests.support import tflite
from tests.support.tflite import constant, feed, op, random
from ulna import ModelError, Network, Quantization
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile
from ulna.importers.request import Request
from ulna.ir import ops
from ulna.network.source import NetworkSource

RNG = np.random.default_rng(0)
IN, OUT, PROBABILITY = Quantization(1 / 32, -7), Quantization(0.06, 5), Quantization(1 / 256, -128)
X = feed(random(RNG, (2, 6, 6, 4), np.int8), IN, name="x")
WINDOW = {"padding": "SAME", "stride_h": 2, "stride_w": 2}


def weights(*shape, axis):
    scales = tuple(RNG.uniform(0.001, 0.002, shape[axis]).astype(np.float32).tolist())
    return constant(random(RNG, shape, np.int8).clip(-127), Quantization(scales, (0,) * len(scales), axis))


def bias_for(tensor):
    scales = np.float32(tensor.quantization.scale) * np.float32(IN.scale)
    return constant(RNG.integers(-9000, 9000, len(scales), np.int32), Quantization(tuple(scales.tolist())))


def given(net, tensor):
    return net.constant(tensor.array, quantization=tensor.quantization)


def weighted(method, w, make, **options):
    bias = bias_for(w)
    return lambda net, x: getattr(net, method)(x, given(net, w), bias.array, quantization=OUT, **options), make(w, bias)


ADDEND = constant(random(RNG, (4,), np.int8), Quantization(0.02, 1))

LAYERS = {
    "convolution": weighted(
        "convolution_2d",
        weights(8, 3, 3, 4, axis=0),
        lambda w, b: op("CONV_2D", X, w, b, quantization=OUT, **WINDOW),
        strides=2,
        padding="same",
    ),
    "depthwise": weighted(
        "depthwise_convolution_2d",
        weights(1, 3, 3, 4, axis=3),
        lambda w, b: op("DEPTHWISE_CONV_2D", X, w, b, quantization=OUT, depth_multiplier=1, **WINDOW),
        strides=2,
        padding="same",
    ),
    "transposed": weighted(
        "transpose_convolution_2d",
        weights(3, 3, 3, 4, axis=0),
        lambda w, b: op("TRANSPOSE_CONV", [2, 12, 12, 3], w, X, b, dtype=np.int8, quantization=OUT, **WINDOW),
        strides=2,
        padding="same",
    ),
    "fully connected": weighted(
        "fully_connected",
        weights(5, 144, axis=0),
        lambda w, b: op("FULLY_CONNECTED", X, w, b, quantization=OUT, keep_num_dims=False),
        transpose_weights=True,
    ),
    "add": (lambda net, x: net.add(x, given(net, ADDEND), quantization=OUT), op("ADD", X, ADDEND, quantization=OUT)),
    "sigmoid": (
        lambda net, x: net.activation(x, "sigmoid", quantization=PROBABILITY),
        op("LOGISTIC", X, quantization=PROBABILITY),
    ),
    "softmax": (
        lambda net, x: net.softmax(x, quantization=PROBABILITY),
        op("SOFTMAX", X, quantization=PROBABILITY, beta=1.0),
    ),
    **{
        f"{algorithm} pooling": (
            lambda net, x, algorithm=algorithm: net.pooling_2d(x, algorithm, 3, strides=2, padding="same"),
            op(f"{algorithm.upper()}_POOL_2D", X, filter_height=3, filter_width=3, **WINDOW),
        )
        for algorithm in ("max", "average")
    },
    "mean": (lambda net, x: net.mean(x, [1, 2], quantization=OUT), op("MEAN", X, [1, 2], quantization=OUT)),
    "pad": (lambda net, x: net.pad(x, [(0, 1)] * 4), op("PAD", X, [(0, 1)] * 4)),
    "concat": (lambda net, x: net.concat([x, x], 3), op("CONCATENATION", X, X, axis=3)),
    "requantize": (lambda net, x: net.quantize(x, "int8", OUT), op("QUANTIZE", X, quantization=OUT)),
}


def network_of(build):
    net = Network()
    with_outputs(net, build(net, net.input("x", X.array.shape, "int8", quantization=IN)))
    return net


def work_in(graph):
    """Reshapes aside, the primitives that are left for a backend, with their types."""
    nodes = (node for node in optimize(graph).nodes if not isinstance(node.op, ops.Reshape | ops.Const))
    return Counter((type(node.op), node.dtype, *(each.dtype for each in node.inputs)) for node in nodes)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_the_integer_work_of_a_tflite_model(name):
    build, result = LAYERS[name]
    net, model = network_of(build), tflite.Model(result)
    assert work_in(NetworkSource(net).read(Request())) == work_in(ModelFile(model.content).read(Request()))
    loaded = load(net)
    found = loaded.run(X.array)["y0"]
    assert loaded.outputs[0].quantization.zero_point == result.quantization.zero_point
    np.testing.assert_array_equal(found, *REFERENCE.load(model.content).run(X.array).values(), strict=True)
    np.testing.assert_allclose(found.astype(int), model.on_litert(plain=True)[0], rtol=0, atol=1)


@pytest.mark.parametrize("name", ["convolution", "softmax"])
def test_every_backend_gives_the_same_integers(target, name):
    net = network_of(LAYERS[name][0])
    np.testing.assert_array_equal(load(net, target).run(X.array)["y0"], load(net).run(X.array)["y0"])


def test_weights_with_their_channels_first_stay_integers():
    w = weights(8, 4, 3, 3, axis=0)
    net = network_of(
        lambda net, x: net.convolution_2d(
            net.transpose(x, [0, 3, 1, 2]), given(net, w), [1] * 8, layout="NCHW", quantization=OUT
        )
    )
    (product,) = (kind for kind in work_in(NetworkSource(net).read(Request())) if kind[0] is ops.Conv)
    assert product[1] == np.int32


def test_floats_may_meet_quantized_weights():
    net, w, x = Network(), weights(5, 3, axis=0), random(RNG, (2, 3))
    net.output("y", net.fully_connected(net.input("x", x.shape), given(net, w), [1] * 5, transpose_weights=True))
    np.testing.assert_allclose(load(net).run(x)["y"], x @ (w.array.T * w.quantization.scale) + 1, rtol=1e-5)


def test_a_float_tensor_is_not_squeezed_into_the_quantization_of_another():
    net = Network()
    small, large = net.constant(np.int8([2]), quantization=Quantization(0.5)), net.constant([1000.0])
    with pytest.raises(ModelError, match="needs a quantization"):
        net.concat([small, large])
    net.output("y", net.concat([large, small]))
    assert load(net).run({})["y"].tolist() == [1000, 1]


def test_a_constant_beside_a_quantized_tensor_is_a_real_number():
    net = network_of(lambda net, x: [net.pad(x, [(1, 0)] * 4, value=1), net.comparison(x, 1, "less")])
    padded, is_less = load(net).run(X.array).values()
    np.testing.assert_array_equal(padded, np.pad(X.array, [(1, 0)] * 4, constant_values=25))
    np.testing.assert_array_equal(is_less, X.array < 25)


@pytest.mark.parametrize("per_class", [None, 2])
def test_detections_are_litert_s(per_class):
    offsets = feed(random(RNG, (1, 30, 4), np.uint8), Quantization(0.02, 120), name="offsets")
    scores = feed(random(RNG, (1, 30, 4), np.uint8), Quantization(1 / 256), name="scores")
    anchors = constant(RNG.integers(40, 256, (30, 4), np.uint8), Quantization(0.005, 3))
    counts, scales = {"num_classes": 3, "max_detections": 5}, (10.0, 9.0, 5.0, 4.0)
    custom = counts | {f"{letter}_scale": scale for letter, scale in zip("yxhw", scales, strict=True)}
    custom |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.3, "max_classes_per_detection": 1}
    custom |= {"use_regular_nms": bool(per_class), "detections_per_class": 2}
    options = {"dtype": np.float32, "count": 4, "custom": bytes(flexbuffers.Dumps(custom))}
    model, net = tflite.Model(*op("TFLite_Detection_PostProcess", offsets, scores, anchors, **options)), Network()
    inputs = [
        net.input(each.name, each.array.shape, "uint8", quantization=each.quantization) for each in (offsets, scores)
    ]
    settings = {"score_threshold": 0.1, "iou_threshold": 0.3, "detections_per_class": per_class}
    with_outputs(net, net.detection_post_process(*inputs, given(net, anchors), scales=scales, **counts, **settings))
    for found, expected in zip(load(net).run(model.feeds).values(), model.on_litert(plain=True), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6, strict=True)
