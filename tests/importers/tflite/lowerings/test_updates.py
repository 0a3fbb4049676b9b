"""Operators that put some elements into a larger tensor."""

import numpy as np
import pytest

import ulna
from tests.support.tflite import Model, assert_agrees, feed, op, random, random_feed
from ulna import Quantization


def floats(*shape, **options):
    return random_feed(np.random.default_rng(sum(shape)), shape, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64, bool])
def test_an_update_is_moved_until_it_fits(target, dtype):
    rng, starts = np.random.default_rng(0), feed(np.int32([0, 2, 1]))
    x = feed(random(rng, (2, 6, 5), dtype))
    assert_agrees(
        target,
        *(op("DYNAMIC_UPDATE_SLICE", x, feed(random(rng, shape, dtype)), starts) for shape in [(2, 1, 5), (1, 3, 2)]),
        other_feeds=[{starts: [1, 99, -4]}],
        plain=True,
    )


def test_an_update_may_change_its_length_or_cover_everything(target):
    x, update = floats(6, 3, dynamic_axes=[0]), floats(2, 3, dynamic_axes=[0])
    result = op("DYNAMIC_UPDATE_SLICE", x, update, feed(np.int64([3, 0])))
    assert_agrees(target, result, other_feeds=[{update: np.ones((6, 3))}, {x: np.ones((4, 3))}], plain=True)


def test_diagonals(target):
    assert_agrees(
        target,
        op("MATRIX_DIAG", floats(2, 3)),
        op("MATRIX_DIAG", feed(np.int8([4, -5]), Quantization(0.5))),
        op("MATRIX_SET_DIAG", floats(2, 5, 3), floats(2, 3)),
        op("MATRIX_SET_DIAG", floats(3, 5, dtype=np.uint8), floats(3, dtype=np.uint8)),
        steps=0,
        plain=True,
    )


def test_sparse_indices_of_each_rank(target):
    shape, fill = feed(np.int32([3, 4])), np.float32(-1)
    cases = [
        (feed(np.int32([[0, 1], [2, 3]])), shape, floats(2)),
        (feed(np.int64([1, 4])), [6], floats()),
        (feed(np.int32(2)), [3], floats()),
    ]
    results = (op("SPARSE_TO_DENSE", *case, fill, dtype=np.float32, validate_indices=False) for case in cases)
    assert_agrees(target, *results, other_feeds=[{shape: [5, 5]}], plain=True)


def test_dilation_fills_the_gaps(target):
    steps = feed(np.int32([2, 1, 3]))
    results = op("DILATE", floats(2, 3, 4), steps, np.float32(7)), op("DILATE", feed(np.int8([1, 2])), [4], np.int8(0))
    assert_agrees(target, *results, other_feeds=[{steps: [1, 2, 1]}], plain=True)


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        (op("DYNAMIC_UPDATE_SLICE", floats(2), floats(3), [0]), ulna.ModelError, "size 3 does not fit"),
        (op("DYNAMIC_UPDATE_SLICE", floats(2), floats(1), [0, 0]), ulna.ModelError, "2 starts do not suit"),
        (op("MATRIX_DIAG", floats(2, dtype=np.int8)), ulna.UnsupportedError, "zero point"),
        (op("MATRIX_SET_DIAG", floats(3, 4), floats(4)), ulna.ModelError, "size of 4 where 3"),
        (op("SPARSE_TO_DENSE", [1], [2, 2], 1, 0), ulna.ModelError, "1 coordinates"),
        (op("DILATE", floats(2), [0], np.float32(0)), ulna.ModelError, "gap between elements"),
    ],
)
def test_what_does_not_fit_is_refused(result, error, message):
    with pytest.raises(error, match=message):
        ulna.load(Model(result).content)
