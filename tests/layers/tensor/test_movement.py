import numpy as np
import pytest

from tests.support.layers import assert_computes, graph_of
from tests.support.onnx import floats
from ulna import ModelError
from ulna.layers.tensor.movement import channel_shuffle, permute

X = floats(2, 6, 3, 12)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_shuffle_takes_one_channel_from_each_group_in_turn(target, dynamic):
    answers = [X[:, [0, 3, 1, 4, 2, 5]], X[..., [0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11]]]
    assert_computes(
        target, lambda x: [channel_shuffle(x, 2, 1), channel_shuffle(x, 3, -1)], [X], answers, dynamic=dynamic
    )


def test_a_permutation_says_where_each_axis_goes(target):
    assert_computes(target, lambda x: [permute(x, [0, 3, 1, 2])], [X], [np.einsum("nchw->nhwc", X)])


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda x: channel_shuffle(x, 4, 1), "leave 2 channels over"),
        (lambda x: channel_shuffle(x, 0, 1), "0 groups"),
        (lambda x: permute(x, [0, 1, 1, 2]), "no order"),
    ],
)
def test_nonsense_is_refused(layer, message):
    with pytest.raises(ModelError, match=message):
        graph_of(lambda x: [layer(x)], X)
