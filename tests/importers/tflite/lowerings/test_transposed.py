"""Transposed convolutions."""

import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import ulna
from tests.support.tflite import Model, assert_agrees, constant, feed, op, quantization_for, random, random_feed
from ulna import Quantization

GEOMETRIES = [
    ("SAME", (3, 3), (2, 2), (6, 7)),
    ("SAME", (4, 1), (1, 3), (3, 11)),
    ("VALID", (2, 3), (3, 2), (10, 9)),
]
"""The padding, the window, the strides and the result's size, for an input of 3 by 4."""


def transposed(x, weights, bias, padding, strides, size, **options):
    shape = [x.array.shape[0], *size, weights.array.shape[0]]
    options |= {"padding": padding, "stride_h": strides[0], "stride_w": strides[1]}
    return op("TRANSPOSE_CONV", shape, weights, x, bias, dtype=x.dtype, **options)


def test_floats(target):
    rng = np.random.default_rng(0)
    x, endings = random_feed(rng, (2, 3, 4, 6)), [(None, "NONE"), (random(rng, 5), "RELU6"), (random(rng, 5), "NONE")]
    results = [
        transposed(x, constant(random(rng, (5, *window, 6))), bias, padding, *rest, fused_activation_function=kind)
        for (padding, window, *rest), (bias, kind) in zip(GEOMETRIES, endings, strict=True)
    ]
    assert_agrees(target, *results, plain=True)


def test_quantized(target):
    rng, results, per_channel = np.random.default_rng(0), [], Quantization((0.002, 0.003, 0.001), 0, 0)
    kinds = [
        (np.int8, np.int8, per_channel, np.int32),
        (np.uint8, np.uint8, Quantization(0.002, 119), np.int32),
        (np.int16, np.int8, per_channel, np.int64),
    ]
    for (dtype, weights_type, record, bias_type), (padding, window, *rest) in zip(kinds, GEOMETRIES, strict=True):
        x = random_feed(rng, (2, 3, 4, 6), dtype)
        weights = constant(random(rng, (3, *window, 6), weights_type), record)
        scales = tuple((np.ravel(record.scale) * x.quantization.scale).tolist())
        bias = constant(bias_type([900, -4000, 7]), Quantization(scales, 0, 0) if scales[1:] else Quantization(*scales))
        results.append(transposed(x, weights, bias, padding, *rest, quantization=quantization_for(dtype, 3.1, 5)))
    assert_agrees(target, *results, plain=True)


def test_a_shape_given_at_run_time(target):
    rng = np.random.default_rng(0)
    x, shape = random_feed(rng, (1, 3, 4, 2), dynamic_axes=[0, 1, 2]), feed(np.int32([1, 6, 8, 3]))
    options = {"padding": "SAME", "stride_h": 2, "stride_w": 2}
    result = op("TRANSPOSE_CONV", shape, random(rng, (3, 3, 4, 2)), x, dtype=np.float32, **options)
    assert_agrees(target, result, other_feeds=[{x: random(rng, (2, 5, 2, 2)), shape: [2, 9, 3, 3]}], plain=True)


def test_volumes(target):
    rng = np.random.default_rng(0)
    x, weights = random_feed(rng, (2, 2, 3, 4, 3)), random(rng, (2, 3, 2, 5, 3))
    options = {"stride_d": 1, "stride_h": 2, "stride_w": 3, "dilation_d_factor": 3, "dilation_w_factor": 2}
    cases = [("SAME", (2, 5, 12), random(rng, 5), "RELU"), ("VALID", (5, 8, 12), None, "NONE")]
    results = [
        op(
            "CONV_3D_TRANSPOSE",
            [2, *size, 5],
            weights,
            x,
            *([] if bias is None else [bias]),
            dtype=np.float32,
            padding=padding,
            fused_activation_function=kind,
            **options,
        )
        for padding, size, bias, kind in cases
    ]
    assert_agrees(target, *results, plain=True)


def test_mediapipes_operator(target):
    """Only LiteRT's default delegate has it."""
    rng, results = np.random.default_rng(0), []
    x = random_feed(rng, (1, 3, 4, 6))
    for padding, window, strides, size in [("SAME", (2, 4), (2, 2), (6, 8)), GEOMETRIES[0], GEOMETRIES[2]]:
        custom = struct.pack("<3i", 1 if padding == "SAME" else 2, *strides[::-1])
        results.append(op("Convolution2DTransposeBias", x, random(rng, (5, *window, 6)), random(rng, 5), custom=custom))
        results[-1].stored_as["shape"] = [1, *size, 5]
    model = Model(*results)
    peer = Interpreter(model_content=model.content)
    peer.allocate_tensors()
    peer.set_tensor(peer.get_input_details()[0]["index"], x.array)
    peer.invoke()
    for actual, details in zip(
        target.load(model.content).run(x.array).values(), peer.get_output_details(), strict=True
    ):
        np.testing.assert_allclose(actual, peer.get_tensor(details["index"]), 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("shape", "stride", "message"),
    [
        ([2, 6, 8, 5], 2, "batch of 2"),
        ([1, 6, 8, 4], 2, "has 4 channels"),
        ([1, 7, 8, 5], 2, "input of size 4, not 3"),
        ([1, 6, 8, 5], 0, "must be positive"),
    ],
)
def test_nonsense_is_a_model_error(shape, stride, message):
    x, weights = feed(np.ones((1, 3, 4, 2), np.float32)), np.ones((5, 3, 3, 2), np.float32)
    result = op("TRANSPOSE_CONV", shape, weights, x, dtype=np.float32, stride_h=stride, stride_w=2)
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(Model(result).content, backends=["CpuRef"])
