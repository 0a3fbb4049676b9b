"""Operators that scale each element by what lies beside it."""

import numpy as np

from tests.support.tflite import assert_agrees, feed, op, random, random_feed
from ulna import Quantization


def test_normalizations_of_floats(target):
    """Against the default kernels: LiteRT's plain one leaves the last channel out of each response's window."""
    rng = np.random.default_rng(0)
    x = random_feed(rng, (2, 3, 2, 19), dynamic_axes=[0])
    extremes = feed(np.float32([[0, 0, 0], [1e-8, 0, -1e-8], [500, -500, 499]]))
    responses = [(0, 1.0, 1.0, 0.5), (2, 2.0, 0.3, 0.75), (30, 0.5, 0.1, 1.0)]
    assert_agrees(
        target,
        *(op(name, each) for name in ["L2_NORMALIZATION", "LOG_SOFTMAX"] for each in (x, extremes)),
        *(
            op("LOCAL_RESPONSE_NORMALIZATION", x, radius=radius, bias=bias, alpha=alpha, beta=beta)
            for radius, bias, alpha, beta in responses
        ),
        other_feeds=[{x: random(rng, (1, 3, 2, 19))}],
    )


def test_quantized_normalizations(target):
    rng, results = np.random.default_rng(0), []
    for dtype, middle in [(np.int8, 0), (np.uint8, 128)]:
        x = random_feed(rng, (7, 19), dtype)
        results.append(op("L2_NORMALIZATION", x, quantization=Quantization(1 / 128, middle)))
        results.append(op("LOG_SOFTMAX", x, quantization=Quantization(1 / 16, middle + 127)))
    assert_agrees(target, *results, plain=True)
