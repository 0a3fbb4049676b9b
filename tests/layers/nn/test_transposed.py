import itertools

import numpy as np
import pytest

from tests.support.onnx import Constant, feeds_for, floats, one_node
from ulna import ModelError, UnsupportedError
from ulna.layers.builder import Builder, constant
from ulna.layers.nn.transposed import conv_transpose


def scattered(x, weights, bias, strides, dilations, before, lengths, groups):
    """The definition, in float64."""
    result = np.tile(bias.astype(np.float64), (len(x), *lengths, 1))
    for place, tap in itertools.product(np.ndindex(x.shape[1:-1]), np.ndindex(weights.shape[:-2])):
        target = np.multiply(place, strides) + np.multiply(tap, dilations) - before
        if (target >= 0).all() and (target < lengths).all():
            pairs = zip(np.split(x[:, *place], groups, 1), np.split(weights[tap], groups, 1), strict=True)
            with np.errstate(invalid="ignore"):
                result[:, *target] += np.concatenate([np.einsum("nc,co->no", *pair) for pair in pairs], 1)
    return result


def with_one(array, value):
    """Puts the value in the middle, or with None changes nothing."""
    array = array.copy()
    if value is not None:
        array[tuple(size // 2 for size in array.shape)] = value
    return array


@pytest.mark.parametrize(("in_input", "in_weights"), [(None, None), (np.inf, None), (np.nan, None), (None, -np.inf)])
def test_any_window_and_crop_follow_the_definition(in_input, in_weights):
    random = np.random.default_rng(0)
    for rank in [1] * 100 + [2] * 20 + [3] * 4:
        groups, depth, each = random.integers(1, [3, 4, 7]).tolist()
        taps, strides, dilations, counts = random.integers(1, [[7 - rank], [5], [4], [6 - rank]], (4, rank)).tolist()
        before, lengths = random.integers([[-5], [1]], [[12 // rank], [20 // rank]], (2, rank)).tolist()
        x = with_one(random.normal(size=(2, *counts, groups * depth)), in_input)
        weights = with_one(random.normal(size=(*taps, depth, groups * each)), in_weights)
        operands, options = (
            (x, weights, random.normal(size=groups * each)),
            (strides, dilations, before, lengths, groups),
        )
        with Builder():
            found = conv_transpose(*map(constant, operands), *options)
        np.testing.assert_allclose(found.array, scattered(*operands, *options), atol=1e-12)


CASES = {
    "3x3 by 2": ((4, 5), (3, 3), 8, {"strides": [2, 2]}),
    "few outputs": ((4, 5), (5, 3), 3, {"strides": [2, 2]}),
    "gaps": ((6,), (2,), 8, {"strides": [3]}),
    "dilated groups": ((4, 3), (3, 2), 6, {"strides": [2, 3], "dilations": [3, 2], "group": 2}),
    "depthwise volume": ((2, 3, 2), (3, 2, 3), 4, {"strides": [2, 1, 2], "group": 4}),
    "a run for each tap": ((2, 3), (7, 7), 2, {"strides": [9, 9], "dilations": [2, 2]}),
}


@pytest.mark.parametrize("operand", ["input", "constant weights", "fed weights"])
@pytest.mark.parametrize("name", CASES)
def test_an_infinity_reaches_only_its_own_results(target, name, operand):
    lengths, size, outputs, attributes = CASES[name]
    rank, groups = len(size), attributes.get("group", 1)
    x = with_one(floats(2, 4, *lengths), np.inf if operand == "input" else None)
    weights = with_one(floats(4, outputs // groups, *size), None if operand == "input" else np.inf)
    operands = x, weights if operand == "fed weights" else Constant(weights), Constant(floats(outputs))
    model = one_node("ConvTranspose", *operands, dynamic=operand == "input" and groups == 1, **attributes)
    found = np.moveaxis(target.load(model).run(feeds_for(*operands))["y0"], 1, -1)
    by_tap = np.moveaxis(np.concatenate(np.split(weights, groups), 1), [0, 1], [-2, -1])
    window = attributes["strides"], attributes.get("dilations", [1] * rank), [0] * rank, found.shape[1:-1]
    expected = scattered(np.moveaxis(x, 1, -1), by_tap, floats(outputs), *window, groups)
    assert np.isinf(expected).any() and not np.isnan(expected).any()
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("stride", "length", "error", "message"),
    [(0, 4, ModelError, "positive"), (2, -1, ModelError, "at least 0"), (2**40, 4, UnsupportedError, "too long")],
)
def test_nonsense_is_refused(stride, length, error, message):
    ones = constant(np.ones((1, 1, 1)))
    with Builder(), pytest.raises(error, match=message):
        conv_transpose(ones, ones, None, [stride], [1], [0], [length])
