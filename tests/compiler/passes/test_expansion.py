"""The promise of `docs/numerics.md`: for the same integer inputs, a layer gives the same integers everywhere."""

import numpy as np

from tests.support import tflite
from tests.support.exactness import device_dependent
from tests.support.graphs import nodes_of
from tests.support.onnx import Net, assert_same_bits, floats, integers, run_onnxruntime
from tests.support.onnx_cases import Case, cases
from tests.support.sampling import IS_FULL
from tests.support.targets import Target
from ulna import Quantization
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile
from ulna.ir import ops

REFERENCE = Target("CpuRef")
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
    found, expected = target.load(model).run(FEEDS), REFERENCE.load(model).run(FEEDS)
    for name, integers_of_layer in expected.items():
        assert len(np.unique(integers_of_layer)) > 50, f"{name} saturates, so it would hide a difference"
        assert_same_bits(found[name], integers_of_layer)


SUMS_AND_FUNCTIONS = {
    "log-softmax": (lambda net, a, b: net.LogSoftmax(a), 12),
    "softmax of a sum": (lambda net, a, b: net.Softmax(net.Add(a, b), axis=1), 1),
    "layer norm": (lambda net, a, b: net.LayerNormalization(a, floats(19), floats(19, seed=1)), 5),
    "instance norm": (lambda net, a, b: net.InstanceNormalization(b, floats(8), floats(8, seed=1)), 5),
    "L2 normalization": (lambda net, a, b: net.LpNormalization(a), 0.6),
    "local response": (lambda net, a, b: net.LRN(a, size=5, alpha=0.3, beta=0.6), 3),
    "L2 pool": (lambda net, a, b: net.LpPool(a, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1]), 9),
    "average pool": (lambda net, a, b: net.AveragePool(a, kernel_shape=[3, 3], pads=[1] * 4), 3),
    "log of a sum of powers": (lambda net, a, b: net.ReduceLogSumExp(b, [1]), 8),
    "product": (lambda net, a, b: net.ReduceProd(net.Tanh(b), [1]), 1),
    "function of two": (lambda net, a, b: net.Softplus(net.Gelu(net.Sub(a, b))), 11),
    "resize": (lambda net, a, b: net.Resize(a, None, None, [2, 8, 30, 38], mode="linear"), 4),
}
"""Each has the reach of its results."""


def onnx_layer(layer, reach, shape):
    """The result has 16 bits, where one float in a thousand or so that was off in its last bit would show."""
    net = Net()
    a = net.DequantizeLinear(net.input("a", shape, np.uint8), 0.03, np.uint8(117))
    b = net.DequantizeLinear(net.input("b", shape, np.int8), 0.05, np.int8(-6))
    model = net.build(y=net.QuantizeLinear(layer(net, a, b), reach / 2**15, np.int16(0)))
    return Case(model, {name: FEEDS[name] for name in "ab"})


def tflite_layers():
    rng, fraction = np.random.default_rng(0), Quantization(2**-15)
    narrow, wide = (tflite.random_feed(rng, (300, 19), dtype, dynamic_axes=[1]) for dtype in (np.int8, np.int16))
    picture = tflite.random_feed(rng, (1, 7, 9, 3), np.int8, dynamic_axes=[1, 2])
    for result in [
        tflite.op("RESIZE_NEAREST_NEIGHBOR", picture, [10, 6]),
        tflite.op("L2_NORMALIZATION", narrow, quantization=Quantization(1 / 128)),
        tflite.op("LOG_SOFTMAX", narrow, quantization=Quantization(1 / 16, 127)),
        tflite.op("MEAN", wide, [1]),
        tflite.op("BATCH_MATMUL", wide, tflite.random_feed(rng, (19, 5), np.int16), quantization=Quantization(2**-9)),
        tflite.op("SOFTMAX", wide, beta=1.0, quantization=fraction),
        tflite.op("LOGISTIC", wide, quantization=fraction),
        tflite.op("TANH", wide, quantization=fraction),
    ]:
        model = tflite.Model(result)
        yield result.producer.name, Case(model.content, model.feeds)


STATIC = {name: onnx_layer(*row, SHAPE) for name, row in SUMS_AND_FUNCTIONS.items()}
DYNAMIC = {f"dynamic {name}": onnx_layer(*row, [2, 8, None, 19]) for name, row in SUMS_AND_FUNCTIONS.items()}
TFLITE = dict(tflite_layers())


@cases(TFLITE | STATIC | (DYNAMIC if IS_FULL else {}))
def test_sums_and_functions_give_the_same_integers_on_every_target(target, row):
    (found,), (expected,) = (each.load(row.model, threads=3).run(row.feeds).values() for each in (target, REFERENCE))
    assert len(np.unique(found)) > 50, "the layer saturates, so it would hide a difference"
    assert_same_bits(found, expected)


@cases(TFLITE | STATIC | DYNAMIC)
def test_nothing_is_left_that_a_device_may_round_in_its_own_way(row):
    assert not device_dependent(row.model)


@cases(STATIC | DYNAMIC)
def test_sums_and_functions_are_within_a_step_of_onnxruntime(row):
    found, expected = REFERENCE.load(row.model).run(row.feeds), run_onnxruntime(row.model, row.feeds)
    np.testing.assert_allclose(found["y"].astype(int), expected["y"], rtol=0, atol=1)


def test_floats_from_an_input_keep_their_faster_form():
    net = Net()
    model = net.build(y=net.QuantizeLinear(net.Softmax(net.input("x", SHAPE)), 0.01, np.int8(0)))
    assert {node.dtype for node in nodes_of(optimize(ModelFile(model).read()), ops.Reduce)} == {np.dtype("f4")}
