"""Running totals, scatters, and searches."""

import numpy as np
import pytest

import ulna
from tests.support.hosted import Hosted
from tests.support.tflite import Model, assert_agrees, feed, op, random, random_feed, type_code
from ulna import Quantization


def test_running_totals(target):
    rng = np.random.default_rng(0)
    x, integers = random_feed(rng, (3, 4, 19), dynamic_axes=[1]), rng.integers(-99, 99, (5, 3))
    cases = [
        (x, -1, False, False),
        (x, 1, True, True),
        (feed(np.int32(integers)), 0, True, False),
        (feed(integers), 1, False, True),
    ]
    assert_agrees(
        target,
        *(op("CUMSUM", each, axis, exclusive=exclusive, reverse=reverse) for each, axis, exclusive, reverse in cases),
        other_feeds=[{x: random(rng, (3, 1, 19))}],
        plain=True,
    )


def test_scatters_add_up_duplicates(target):
    rng = np.random.default_rng(0)
    rows, points = feed(np.int32([[3], [0], [3]])), feed(np.int32([[[0, 1], [3, 4]], [[0, 1], [2, 2]]]))
    small = rng.integers(0, 60, (3, 5))
    cases = [
        (rows, random_feed(rng, (3, 5))),
        (points, feed(np.int32([[1, 2], [3, 4]]))),
        (points, feed([[True, False], [False, True]])),
        (rows, feed(np.int8(small - 30), Quantization(0.3))),
        (rows, feed(np.uint8(small), Quantization(0.3))),
    ]
    results = [op("SCATTER_ND", at, x, [4, 5], dtype=x.dtype, quantization=x.quantization) for at, x in cases]
    assert_agrees(target, *results, steps=0, plain=True)


def top_k(x, count, dtype=np.int32):
    values, indices = op("TOPK_V2", x, count, count=2)
    indices.dtype, indices.quantization = np.dtype(dtype), None
    return values, indices


def test_the_largest_few_with_ties_in_order(target):
    rng, count = np.random.default_rng(0), feed(np.int32(3))
    assert_agrees(
        Hosted(target),
        *top_k(feed(np.float32([[1, 5, -2, 5, 1], [0, 0, 0, 7, -1]])), count),
        *top_k(random_feed(rng, (2, 300), np.int8), 40, np.int16),
        *top_k(random_feed(rng, (9,), np.uint8), 9),
        *top_k(random_feed(rng, (9,), np.int16), 1),
        other_feeds=[{count: 5}],
        steps=0,
        plain=True,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8, np.int16, np.int64])
def test_unique_elements_keep_the_order_of_their_first_occurrence(target, dtype):
    quantization = Quantization(0.5) if np.dtype(dtype).itemsize <= 2 else None
    x = feed(np.array([7, 2, 7, 0, 2, 9, 7], dtype), quantization, dynamic_axes=[0])
    values, positions = op("UNIQUE", x, count=2, idx_out_type=type_code(np.int64))
    positions.dtype, positions.quantization = np.dtype(np.int64), None
    assert_agrees(Hosted(target), values, positions, other_feeds=[{x: [3, 3]}], steps=0, plain=True)


def test_an_element_on_a_boundary_is_in_the_bucket_above(target):
    inputs = (
        feed(np.arange(-3, 9, dtype=dtype).reshape(3, 4)) for dtype in (np.float32, np.float64, np.int32, np.int64)
    )
    results = (op("BUCKETIZE", x, dtype=np.int32, boundaries=[-1, 0.5, 4, 4, 7]) for x in inputs)
    assert_agrees(target, *results, plain=True)


def test_where_finds_as_many_as_there_are(target):
    rng = np.random.default_rng(0)
    flags, numbers = feed(random(rng, (2, 3, 4), bool)), feed(np.float32([0, -0.0, 2, np.nan, -1]))
    results = [op("WHERE", each, dtype=np.int64) for each in (flags, numbers)]
    assert_agrees(target, *results, other_feeds=[{flags: np.zeros((2, 3, 4)), numbers: np.ones(5)}], plain=True)


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        (top_k(feed(np.float32([1, 2])), -1)[0], ulna.ModelError, "k must be at least 0"),
        (top_k(feed(np.float32([1, 2])), 3)[0], ulna.ModelError, "ends at 3"),
        (top_k(feed(np.zeros(40000, np.float32)), 1, np.int16)[0], ulna.ModelError, "too long for int16"),
        (op("SCATTER_ND", [[0]], feed(np.int8([1]), Quantization(1.0, 3)), [2]), ulna.UnsupportedError, "zero point"),
    ],
)
def test_what_has_no_clear_answer_is_refused(result, error, message):
    with pytest.raises(error, match=message):
        ulna.load(Model(result).content, backends=["CpuRef"])
