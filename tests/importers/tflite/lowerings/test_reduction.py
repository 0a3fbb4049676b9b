"""Reductions, arg-max and softmax."""

import numpy as np
import pytest

from tests.support.tflite import (
    assert_agrees,
    assert_gives,
    feed,
    op,
    quantization_for,
    random,
    random_feed,
    type_code,
)
from ulna import Quantization

AXES = [([1, 2], True), ([1, 2], False), ([-1], False), (0, True), ([3, 0, -1], False), ([0, 1, 2, 3], False)]


def over_all_axes(name, x, **settings):
    return [op(name, x, axes, keep_dims=keep, **settings) for axes, keep in AXES]


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
@pytest.mark.parametrize(("name", "reach"), [("MEAN", 2.1), ("SUM", 60), ("REDUCE_MAX", None), ("REDUCE_MIN", None)])
def test_reductions(target, name, reach, dtype):
    x = random_feed(np.random.default_rng(0), (2, 5, 3, 19), dtype)
    assert_agrees(target, *over_all_axes(name, x, quantization=reach and quantization_for(dtype, reach, 4)))


def test_plain_integers(target):
    x = feed(np.random.default_rng(0).integers(-9, 9, (3, 4, 5), np.int32))
    assert_agrees(target, *(op(name, x, [1], keep_dims=False) for name in ["MEAN", "SUM", "REDUCE_PROD"]), plain=True)


def test_products_and_booleans(target):
    rng = np.random.default_rng(0)
    x, flags = random_feed(rng, (9, 3)), feed(random(rng, (29, 2), bool))
    cases = [("REDUCE_PROD", x), ("REDUCE_ANY", flags), ("REDUCE_ALL", flags)]
    assert_agrees(target, *(op(name, each, [1], keep_dims=False) for name, each in cases))


def test_no_axes_reduce_nothing(target):
    x = np.float32([[1, 2], [3, 4]])
    assert_gives(target, [(op(name, feed(x), [], keep_dims=False), x) for name in ["MEAN", "SUM"]])


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_mean_over_dynamic_axes(target, dtype):
    rng = np.random.default_rng(0)
    x = random_feed(rng, (1, 4, 4, 9), dtype, dynamic_axes=[0, 1, 2])
    assert_agrees(target, op("MEAN", x, [1, 2], keep_dims=True), other_feeds=[{x: random(rng, (3, 7, 5, 9), dtype)}])


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8, np.int32])
@pytest.mark.parametrize("name", ["ARG_MAX", "ARG_MIN"])
def test_arg_reductions_take_the_first_of_a_tie(target, name, dtype):
    values = np.random.default_rng(0).integers(0, 4, (3, 37, 5)).astype(dtype)
    x = feed(values, None if dtype == np.int32 else quantization_for(dtype))
    cases = [(1, np.int32), ([-1], np.int64), (0, np.int32)]
    assert_agrees(target, *(op(name, x, axis, dtype=index, output_type=type_code(index)) for axis, index in cases))


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
def test_softmax(target, dtype):
    rng = np.random.default_rng(0)
    result = None if dtype == np.float32 else Quantization(1 / 256, int(np.iinfo(dtype).min))
    cases = [((1, 101), 1.0), ((2, 3, 7), 0.4), ((5,), 3.0), ((3, 1), 1.0)]
    results = [op("SOFTMAX", random_feed(rng, shape, dtype), quantization=result, beta=beta) for shape, beta in cases]
    assert_agrees(target, *results)


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_axes_given_at_run_time(target, dtype):
    x, axes = random_feed(np.random.default_rng(0), (2, 3, 5), dtype), feed(np.int32([0, 2]))
    results = op("MEAN", x, axes, keep_dims=False), op("REDUCE_MAX", x, axes, keep_dims=True)
    assert_agrees(target, *results, other_feeds=[{axes: [-1, 1]}], plain=True)
