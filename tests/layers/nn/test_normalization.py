import numpy as np
import pytest

from tests.support.layers import assert_computes, graph_of
from tests.support.onnx import floats
from ulna import ModelError
from ulna.layers.builder import constant
from ulna.layers.nn.normalization import (
    batch_normalization,
    instance_normalization,
    l2_normalization,
    local_brightness,
    log_softmax,
)

X = floats(2, 5, 6, 7)
RESPONSE = {"alpha": 0.3, "beta": 0.6, "bias": 2.0}
MEAN, VARIANCE, SCALE, BIAS = floats(7), floats(7, seed=1) ** 2, floats(7, seed=2), floats(7, seed=3)


def brightness(reaches):
    """The definition. The window goes this far either way along each axis."""
    sums = np.empty(X.shape)
    for place in np.ndindex(X.shape):
        window = tuple(slice(max(i - reach, 0), i + reach + 1) for i, reach in zip(place, reaches, strict=True))
        sums[place] = np.square(X[window]).sum()
    return X / (2 + 0.3 * sums) ** 0.6


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_each_normalization_follows_its_definition_in_either_layout(target, layout):
    def layers(x):
        return [
            local_brightness(x, 3, **RESPONSE, layout=layout),
            local_brightness(x, 4, **RESPONSE, within_channel=True, layout=layout),
            batch_normalization(x, *map(constant, (MEAN, VARIANCE, SCALE, BIAS)), epsilon=0.1, layout=layout),
            instance_normalization(x, scale=2, bias=-1, epsilon=0.1, layout=layout),
            l2_normalization(x, epsilon=5, layout=layout),
        ]

    answers = [
        brightness([0, 0, 0, 1]),
        brightness([0, 2, 2, 0]),
        (X - MEAN) / np.sqrt(VARIANCE + 0.1) * SCALE + BIAS,
        (X - X.mean((1, 2), keepdims=True)) / np.sqrt(X.var((1, 2), keepdims=True) + 0.1) * 2 - 1,
        X / np.sqrt(np.maximum(np.square(X).sum(-1, keepdims=True), 5)),
    ]
    x, *answers = (np.moveaxis(each, -1, layout.index("C")) for each in (X, *answers))
    assert_computes(target, layers, [x], answers, dynamic=layout == "NCHW")


def test_l2_normalization_counts_its_axes_from_the_end(target):
    x = np.float32([[3, -4], [0, 0]])
    answers = [np.float32([[0.6, -0.8], [0, 0]]), np.float32([[1, -1], [0, 0]])]
    assert_computes(target, lambda y: [l2_normalization(y, layout=each) for each in ("NHWC", "NCHW")], [x], answers)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda x: local_brightness(x, 0, **RESPONSE), "size 0"),
        (lambda x: instance_normalization(x, layout="NCDHW"), "does not suit"),
        (lambda x: batch_normalization(x, *[constant(MEAN)] * 4, layout="NCHW"), "7 parameters do not suit 5 channels"),
    ],
)
def test_nonsense_is_refused(layer, message):
    with pytest.raises(ModelError, match=message):
        graph_of(lambda x: [layer(x)], X)


def test_batch_normalization_gives_the_bias_at_a_large_mean(target):
    centre, variance, scale, bias = (np.full(3, each, np.float32) for each in (1000.1, 1e-6, 1, 0.25))

    def layers(x):
        return [batch_normalization(x, *map(constant, (centre, variance, scale, bias)), epsilon=0)]

    assert_computes(target, layers, [centre[None]], [bias[None]])


@pytest.mark.parametrize(("size", "variance", "scale"), [(1e-10, 1e-6, 1e38), (1e30, 1e36, 1e-30)])
def test_batch_normalization_holds_where_scale_over_deviation_is_out_of_range(target, size, variance, scale):
    x, parameters = np.float32([[0, size, -size]]), [np.full(3, each, np.float32) for each in (0, variance, scale, 0)]

    def layers(x):
        return [batch_normalization(x, *map(constant, parameters), epsilon=0)]

    assert_computes(target, layers, [x], [x.astype(float) / variance**0.5 * scale])


def test_log_softmax_keeps_the_small_loss_of_a_confident_answer(target):
    rows = np.float32([[0, -17, -18], [5, -40, -np.inf], [2, 2, -30]])
    losses = np.log1p([np.exp(-17) + np.exp(-18), np.exp(-45), 1])
    model = target.compile(graph_of(lambda x: [log_softmax(x, 1)], rows))
    np.testing.assert_allclose(model.run({"x0": rows})["y0"][:, 0], -losses, rtol=1e-5)
