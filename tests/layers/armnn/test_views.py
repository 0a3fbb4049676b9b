import numpy as np
import pytest

from tests.support.layers import assert_computes, graph_of
from tests.support.onnx import floats
from tests.support.onnx_cases import cases
from ulna import ModelError, UnsupportedError
from ulna.layers.armnn.views import concat_views, split_views

X = floats(2, 5, 6)


@cases(
    {
        "one axis, out of order": ([(0, 0, 4), (0, 0, 0), (0, 0, 1)], [(2, 5, 2), (2, 5, 1), (2, 5, 3)]),
        "an empty view": ([(0, 0, 0), (1, 0, 0), (1, 0, 0)], [(1, 5, 6), (0, 5, 6), (1, 5, 6)]),
        "a pinwheel, which no straight cut divides": (
            [(0, 0, 0), (0, 0, 4), (0, 3, 2), (0, 2, 0), (0, 2, 2)],
            [(2, 2, 4), (2, 3, 2), (2, 2, 4), (2, 3, 2), (2, 1, 2)],
        ),
    }
)
def test_views_split_a_tensor_and_join_it_again(target, row):
    origins, shapes = row
    parts = [X[tuple(map(slice, origin, np.add(origin, shape)))] for origin, shape in zip(*row, strict=True)]
    assert_computes(
        target,
        lambda x, *each: [concat_views(each, origins), *split_views(x, origins, shapes)],
        [X, *parts],
        [X, *parts],
    )


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda x: concat_views([x, x], [(0, 0, 0), (0, 0, 7)]), "gap"),
        (lambda x: concat_views([x], [(1, 0, 0)]), "gap"),
        (lambda x: concat_views([x, x], [(0, 0, 0), (0, 5, 6)]), "gap"),
        (lambda x: concat_views([x, x], [(0, 0, 0), (0, 4, 0)]), "overlap"),
        (lambda x: concat_views([x, x, x], [(0, 0, 0), (0, 5, 0), (0, 0, 6)]), "sizes 12 and 6"),
        (lambda x: concat_views([x], [(0, -1, 0)]), "negative"),
        (lambda x: concat_views([], []), "parts of one rank"),
        (lambda x: split_views(x, [(0, 0)], [(1, 1)]), "3 numbers"),
        (lambda x: split_views(x, [(0, 3, 0)], [(2, 3, 6)]), "ends at 6"),
    ],
)
def test_views_that_do_not_fit_are_refused(layer, message):
    with pytest.raises(ModelError, match=message):
        graph_of(lambda x: [layer(x)], X)


def test_a_joined_axis_cannot_be_dynamic():
    with pytest.raises(UnsupportedError, match="constant sizes"):
        graph_of(lambda x: [concat_views([x, x], [(0, 0, 0), (2, 0, 0)])], X, dynamic=True)
