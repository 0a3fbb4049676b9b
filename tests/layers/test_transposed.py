import numpy as np
import pytest

from ulna import ModelError, UnsupportedError
from ulna.layers.builder import Builder, constant
from ulna.layers.transposed import conv_transpose


def scattered(x, weights, bias, stride, dilation, before, length, groups):
    """The definition, on one spatial axis."""
    result = np.tile(bias, (len(x), length, 1))
    for place, tap in np.ndindex(x.shape[1], len(weights)):
        if 0 <= (target := place * stride + tap * dilation - before) < length:
            pairs = zip(np.split(x[:, place], groups, 1), np.split(weights[tap], groups, 1), strict=True)
            result[:, target] += np.concatenate([part @ matrix for part, matrix in pairs], 1)
    return result


def test_any_window_and_crop_follow_the_definition():
    random = np.random.default_rng(0)
    for _ in range(200):
        taps, stride, dilation, groups, depth, each, count = random.integers(1, 5, 7).tolist()
        before, length = int(random.integers(-5, 12)), int(random.integers(1, 20))
        x, weights = random.normal(size=(2, count, groups * depth)), random.normal(size=(taps, depth, groups * each))
        bias = random.normal(size=groups * each)
        with Builder():
            found = conv_transpose(*map(constant, (x, weights, bias)), [stride], [dilation], [before], [length], groups)
        expected = scattered(x, weights, bias, stride, dilation, before, length, groups)
        np.testing.assert_allclose(found.array, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("stride", "length", "error", "message"),
    [(0, 4, ModelError, "positive"), (2, -1, ModelError, "at least 0"), (2**40, 4, UnsupportedError, "too long")],
)
def test_nonsense_is_refused(stride, length, error, message):
    ones = constant(np.ones((1, 1, 1)))
    with Builder(), pytest.raises(error, match=message):
        conv_transpose(ones, ones, None, [stride], [1], [0], [length])
