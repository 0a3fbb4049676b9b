import math

import numpy as np
import pytest

from tests.support.layers import assert_computes, graph_of
from tests.support.onnx import floats
from ulna import ModelError, UnsupportedError
from ulna.layers.armnn.activations import ACTIVATIONS, activation, fake_quantization, prelu
from ulna.layers.tensor.elementwise import cast

X, A, B = floats(3, 37) * 3, 1.5, -0.25
DEFINITIONS = {
    "abs": np.abs,
    "bounded_relu": lambda x: np.minimum(A, np.maximum(B, x)),
    "elu": lambda x: np.where(x >= 0, x, A * (np.exp(x) - 1)),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "leaky_relu": lambda x: np.where(x > 0, x, A * x),
    "linear": lambda x: A * x + B,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "soft_relu": lambda x: np.log(1 + np.exp(x)),
    "sqrt": lambda x: np.sqrt(np.where(x < 0, np.nan, x)),
    "square": np.square,
    "tanh": lambda x: A * np.tanh(B * x),
}


def test_every_activation_follows_its_definition(target):
    answers = [DEFINITIONS[name](np.float64(X)) for name in ACTIVATIONS]
    assert_computes(target, lambda x: [activation(x, name, A, B) for name in ACTIVATIONS], [X], answers)


def test_prelu_broadcasts_both_ways(target):
    slope = floats(2, 1, 37)
    assert_computes(target, lambda x, a: [prelu(x, a)], [X, slope], [np.where(X < 0, X * slope, X)])


def test_fake_quantization_gives_levels_with_ties_away_from_zero(target):
    """Both ranges have a step of 2. The zero point of the second, 49.75, is truncated."""
    x = np.float32([-np.inf, -101, -100, -5, -1, -0.9, 0, 0.99999994, 1, 5, 410, 1e9])
    levels = np.float32([0, 0, 0, 47, 49, 50, 50, 50, 51, 53, 255, 255])
    shifted = np.float32([0, 0, 0, 46, 48, 49, 49, 49, 50, 52, 254, 255])
    ranges = [(-100, 410), (-99.5, 410.5)]
    assert_computes(target, lambda y: [fake_quantization(y, *each) for each in ranges], [x], [levels, shifted])


def test_conversions_between_float16_and_float32_round_to_nearest_even(target):
    x = np.float32([1 + 2**-11, 1 + 3 * 2**-11, 65519, 65520, 2**-24, 2**-25, -0.0])
    halves = np.float16([1, 1 + 2**-9, 65504, np.inf, 2**-24, 0, -0.0])
    model = target.compile(graph_of(lambda a, b: [cast(a, b.dtype), cast(b, a.dtype)], x, halves))
    found = model.run({"x0": x, "x1": halves})
    assert [each.tobytes() for each in found.values()] == [halves.tobytes(), np.float32(halves).tobytes()]


@pytest.mark.parametrize(
    ("layer", "error", "message"),
    [
        (lambda x: activation(x, "swish"), ModelError, "one of abs"),
        (lambda x: activation(x, "bounded_relu", 0, 6), ModelError, "upper bound"),
        (lambda x: activation(cast(x, np.dtype("i4")), "sqrt"), UnsupportedError, "only floats"),
        (lambda x: fake_quantization(x, 1, 1), ModelError, "run upwards"),
        (lambda x: fake_quantization(x, 0, np.inf), ModelError, "finite"),
    ],
)
def test_nonsense_is_refused(layer, error, message):
    with pytest.raises(error, match=message):
        graph_of(lambda x: [layer(x)], X)
