import numpy as np
import pytest

from ulna import UnsupportedError
from ulna.ir import ops
from ulna.ir.graph import ordered
from ulna.ir.scalar.dtypes import FLOAT32, INT32
from ulna.layers.builder import Builder, constant, input_port
from ulna.layers.nn import resize


@pytest.fixture(autouse=True)
def builder():
    """Layers of constants fold, so a result's `array` holds its values."""
    with Builder():
        yield


@pytest.mark.parametrize(
    ("old", "new", "coordinates", "rounding", "sources"),
    [
        (20, 6, resize.half_pixel, resize.round_half_up, [1, 5, 8, 11, 15, 18]),
        (3, 7, resize.asymmetric, resize.round_down, [0, 0, 0, 1, 1, 2, 2]),
        (2, 4, resize.asymmetric, resize.round_half_up, [0, 1, 1, 1]),
        (4, 3, resize.align_corners, resize.round_half_up, [0, 2, 3]),
        (4, 1, resize.align_corners, resize.round_half_up, [0]),
        (4, 0, resize.half_pixel, resize.round_down, []),
    ],
)
def test_nearest_reads_these_sources(old, new, coordinates, rounding, sources):
    assert resize.resize_nearest(constant(np.arange(old)), {0: new}, coordinates, rounding).array.tolist() == sources


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_linear_is_interpolation_along_any_axis(axis, dtype):
    x = np.random.default_rng(0).standard_normal((3, 4, 5)).astype(dtype)
    old = x.shape[axis]
    sources = (np.arange(7) + 0.5) * old / 7 - 0.5
    expected = np.apply_along_axis(lambda row: np.interp(sources, np.arange(old), row), axis, x)
    result = resize.resize_linear(constant(x), {axis: 7}, resize.half_pixel).array
    assert result.dtype == dtype
    np.testing.assert_allclose(result, expected, atol=max(1e-5, np.finfo(dtype).eps))


def test_static_positions_and_weights_are_constants():
    x = input_port("x", FLOAT32, [None, 3, 4, 2]).node
    nodes = ordered([resize.resize_linear(x, {1: 6, 2: 4}, resize.asymmetric)])
    assert [type(node.op) for node in nodes if node.array is None] == [ops.Input, ops.Gather, ops.Gather, ops.Map]


def test_linear_refuses_plain_integers():
    with pytest.raises(UnsupportedError, match="int32"):
        resize.resize_linear(constant([1, 2], INT32), {0: 3}, resize.asymmetric)
