"""Operators that combine the rows of each segment."""

import numpy as np
import pytest

import ulna
from tests.support.tflite import Model, assert_agrees, feed, op


def rows(shape, dtype=np.float32, **options):
    return feed((np.random.default_rng(0).standard_normal(shape) * 5).astype(dtype), **options)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_the_last_number_decides_how_many_sums_there_are(target, dtype):
    numbers = feed(np.int32([0, 0, 1, 1, 2]))
    results = op("SEGMENT_SUM", rows((5, 3), dtype), numbers), op("SEGMENT_SUM", rows(3, dtype), [0, 1, 1])
    assert_agrees(target, *results, other_feeds=[{numbers: [0] * 5}], plain=True)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("kind", ["SUM", "PROD", "MAX", "MIN"])
def test_unsorted_segments_may_be_empty_and_skip_negative_numbers(target, kind, dtype):
    x, count, name = rows((2, 3, 4), dtype), feed(np.int32(5)), f"UNSORTED_SEGMENT_{kind}"
    results = op(name, x, feed(np.int32([[3, 0, -1], [3, 1, 0]])), count), op(name, x, feed(np.int32([1, 1])), 2)
    assert_agrees(target, *results, other_feeds=[{count: 4}], plain=True)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (op("SEGMENT_SUM", rows(2), feed(np.int32([-1, 0]))), "at least 0, not -1"),
        (op("UNSORTED_SEGMENT_SUM", rows(2), feed(np.int32([0, 2])), 2), "index 2 is out of range"),
    ],
)
def test_a_number_out_of_range_is_refused(target, result, message):
    model = Model(result)
    with pytest.raises(ulna.InputError, match=message):
        target.load(model.content).run(model.feeds)
