import numpy as np
import pytest

from ulna import ModelError
from ulna.layers.builder import Builder, constant
from ulna.layers.tensor.padding import pad_from_edges

X = np.arange(12).reshape(3, 1, 4)


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge", "wrap"])
def test_modes_are_numpys_however_far_they_reach(mode):
    with Builder():
        far, cropped = (pad_from_edges(constant(X), front, [0, 3, 9], mode) for front in ([7, 2, 1], [1, 0, -2]))
    np.testing.assert_array_equal(far.array, np.pad(X, [(7, 0), (2, 3), (1, 9)], mode))
    np.testing.assert_array_equal(cropped.array, np.pad(X[..., 2:], [(1, 0), (0, 3), (0, 9)], mode))


def test_an_empty_axis_has_no_edge():
    with Builder(), pytest.raises(ModelError, match="size 0"):
        pad_from_edges(constant(X[:0]), [1, 0, 0], [0, 0, 0], "edge")
