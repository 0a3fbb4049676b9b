"""Transposed convolution, Col2Im, and the pools that do more than combine a window's elements."""

import numpy as np
import pytest
from onnx import load_from_string
from onnx.reference import ReferenceEvaluator

import ulna
from tests.support.graphs import nodes_of
from tests.support.onnx import Net, assert_agrees, assert_close, floats, one_node, run_onnxruntime
from tests.support.onnx_packs import assert_rows_agree, int64s, model_of, node
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile
from ulna.ir import ops

X = floats(2, 6, 5, 4)


def transposed(*shape, x="x", **options):
    return node("ConvTranspose", x, floats(*shape), floats(shape[1] * options.get("group", 1)), **options)


def test_conv_transpose(target):
    table = {
        "no overlap": transposed(6, 5, 2, 2, strides=[2, 2]),
        "gaps": transposed(6, 3, 1, 2, strides=[2, 3], output_padding=[1, 2]),
        "lopsided": transposed(6, 2, 3, 4, strides=[1, 2], pads=[2, 1, 0, 3], dilations=[2, 3]),
        "groups": transposed(6, 2, 3, 3, strides=[2, 2], group=2, pads=[1] * 4),
        "depthwise": transposed(6, 1, 4, 4, strides=[2, 2], group=6, pads=[1] * 4),
        "output shape": transposed(6, 2, 3, 3, strides=[2, 2], output_shape=[10, 6]),
        "one axis": transposed(3, 4, 5, x="line", strides=[3], pads=[4, 0]),
        "three axes": transposed(2, 2, 2, 3, 2, x="volume", strides=[2, 2, 1]),
        "weights from data": node("ConvTranspose", "x", "weights", strides=[2, 1]),
    }
    feeds = {"x": X, "line": floats(1, 3, 9), "volume": floats(1, 2, 2, 3, 4), "weights": floats(6, 2, 3, 2)}
    assert_rows_agree(target, table, feeds)


def test_dynamic_sizes(target):
    table = {
        "padded": transposed(6, 3, 4, 3, strides=[2, 2], pads=[1, 0, 1, 2]),
        "same": transposed(6, 3, 3, 3, strides=[2, 2], auto_pad="SAME_LOWER"),
        "output shape": transposed(6, 2, 3, 3, strides=[2, 2], output_shape=[10, 8]),
        "norm": node("LpPool", "x", kernel_shape=[2, 3], strides=[2, 1], pads=[1, 0, 0, 1]),
        "cubes": node("LpPool", "x", kernel_shape=[2, 2], dilations=[2, 1], p=3),
        "whole": node("GlobalLpPool", "x", p=1),
    }
    assert_rows_agree(target, table, {"x": X}, {"x": floats(1, 6, 7, 5)}, dynamic=True)


def test_same_upper_trims_the_end_and_same_lower_the_front(target):
    feeds = {"x": floats(1, 1, 3, 3)}
    table = {rule: transposed(1, 1, 3, 3, strides=[2, 2], auto_pad=rule) for rule in ("SAME_UPPER", "SAME_LOWER")}
    whole = run_onnxruntime(model_of({"y": transposed(1, 1, 3, 3, strides=[2, 2])}, feeds), feeds)["y"]
    model = target.load(model_of(table, feeds))
    for found in (model.run(feeds), model.run(feeds)):
        np.testing.assert_allclose(found["SAME_UPPER"], whole[..., :6, :6], atol=1e-5)
        np.testing.assert_allclose(found["SAME_LOWER"], whole[..., 1:, 1:], atol=1e-5)


@pytest.mark.parametrize("rule", ["SAME_UPPER", "SAME_LOWER"])
def test_same_padding_grows_an_output_that_the_window_leaves_short(rule):
    """ONNX Runtime gives less than the size that the specification promises, so ONNX's own evaluator judges."""
    model = model_of({"y": transposed(6, 2, 1, 1, strides=[2, 3], auto_pad=rule)}, {"x": X})
    (expected,) = ReferenceEvaluator(load_from_string(model)).run(None, {"x": X})
    assert expected.shape == (2, 2, 10, 12)
    assert_close(ulna.load(model, backends=["CpuRef"]).run({"x": X})["y"], expected)


def test_a_quantized_conv_transpose_multiplies_integers(target):
    random, net = np.random.default_rng(0), Net()
    x, scales = random.integers(0, 256, X.shape).astype(np.uint8), np.array([0.01, 0.02, 0.03], np.float32)
    weights = net.DequantizeLinear(random.integers(-127, 128, (6, 3, 3, 3)).astype(np.int8), scales, axis=1)
    bias = net.DequantizeLinear(np.array([500, -900, 70], np.int32), scales * np.float32(0.5), axis=0)
    real = net.DequantizeLinear(net.input("x", x.shape, x.dtype), 0.5, np.uint8(120))
    model = net.build(y=net.QuantizeLinear(net.ConvTranspose(real, weights, bias, strides=[2, 2]), 6.0, np.uint8(128)))
    assert [node.dtype for node in nodes_of(optimize(ModelFile(model).read()), ops.Conv)] == [np.int32]
    found, expected = target.load(model).run({"x": x})["y"], run_onnxruntime(model, {"x": x})["y"]
    np.testing.assert_allclose(found.astype(int), expected, atol=1)


def test_col2im(target):
    table = {
        "plain": node("Col2Im", "x", "image", "block"),
        "spaced": node("Col2Im", "x", [6, 6], [2, 3], strides=[2, 1], dilations=[1, 2], pads=[0, 1, 1, 1]),
    }
    first = {"x": floats(2, 12, 12), "image": int64s(4, 6), "block": int64s(2, 3)}
    assert_rows_agree(target, table, first, first | {"image": int64s(5, 6), "block": int64s(4, 1)})


def test_max_pool_gives_the_first_place_of_each_maximum(target):
    net, outputs = Net(), {}
    x = net.input("x", [None] * 4)
    for name, options in {
        "rows": {"pads": [1, 1, 0, 1], "strides": [2, 1], "ceil_mode": 1},
        "columns": {"dilations": [2, 1], "storage_order": 1},
    }.items():
        outputs[name], outputs[f"places by {name}"] = net.MaxPool(x, kernel_shape=[2, 3], outputs=2, **options)
    runs = [{"x": np.rint(X)}, {"x": floats(1, 2, 4, 7)}]
    assert_agrees(target, net.build(**outputs), *runs)


def test_max_unpool_puts_each_maximum_back(target):
    net, window = Net(), {"kernel_shape": [2, 3], "strides": [2, 2]}
    x = net.input("x", [None] * 4)
    pooled = net.MaxPool(x, outputs=2, **window)
    model = net.build(y=net.MaxUnpool(*pooled, net.Shape(x), **window), least=net.MaxUnpool(*pooled, **window))
    assert_agrees(target, model, {"x": floats(2, 3, 4, 5)}, {"x": floats(1, 2, 6, 9)})


def test_an_average_whose_divisor_the_peers_dispute_is_refused():
    options = {"kernel_shape": [2], "strides": [2], "dilations": [2], "ceil_mode": 1, "count_include_pad": 1}
    with pytest.raises(ulna.UnsupportedError, match="ambiguous"):
        ulna.load(one_node("AveragePool", floats(1, 1, 6), **options), backends=["CpuRef"])
