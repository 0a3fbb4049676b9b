"""Operators that make a tensor from sizes and a few numbers."""

import numpy as np
import pytest

import ulna
from tests.support.tflite import Model, assert_agrees, feed, op, random, random_feed


def test_tensors_from_constant_sizes(target):
    rng = np.random.default_rng(0)
    values = [random_feed(rng, (), dtype) for dtype in [np.float32, np.int8, np.int16, bool]] + [feed(np.int64(2**40))]
    ranges = [np.int32([2, 11, 3]), np.int64([5, -4, -2]), np.int32([3, 3, 1]), np.float32([1, -0.1, -0.25])]
    indices = feed(np.int32([[0, 3, -1], [4, 2, 1]]))
    pairs = [np.float32([2.5, -1]), np.int8([7, -3]), np.uint8([200, 1]), np.int64([1, 0]), np.array([True, False])]
    assert_agrees(
        target,
        *(op("FILL", [2, 3], value, dtype=value.dtype, quantization=value.quantization) for value in values),
        *(
            op("BROADCAST_TO", random_feed(rng, (3, 1), dtype), [2, 3, 5])
            for dtype in [np.float32, np.int8, np.uint8, np.int16]
        ),
        *(op("RANGE", *bounds) for bounds in ranges),
        *(
            op("ONE_HOT", indices, 4, *pair, dtype=pair.dtype, axis=axis)
            for pair, axis in zip(pairs, [-1, 0, 1, 2, -1], strict=True)
        ),
        op("ZEROS_LIKE", indices),
        op("RANK", indices),
        op("BROADCAST_ARGS", [2, 1, 4], [3, 1]),
        steps=0,
        plain=True,
    )


def test_tensors_from_sizes_given_at_run_time(target):
    rng = np.random.default_rng(0)
    x, shape, depth = random_feed(rng, (2, 1), dynamic_axes=[0]), feed(np.int32([3, 2, 4])), feed(np.int32(3))
    integers, floats = [feed(each) for each in np.int32([1, 8, 2])], [feed(each) for each in np.float32([0, 2, 0.3])]
    changes = {x: random(rng, (5, 1)), shape: [1, 5, 1], depth: 6}
    changes |= dict(zip(integers + floats, [4, -5, -3, 1.5, -1, -0.5], strict=True))
    assert_agrees(
        target,
        op("FILL", shape, np.float32(1.5), dtype=np.float32),
        op("ZEROS_LIKE", x),
        op("BROADCAST_TO", x, shape),
        op("BROADCAST_ARGS", op("SHAPE", x, dtype=np.int32, out_type=2), shape),
        op("RANGE", *integers),
        op("RANGE", *floats),
        op("ONE_HOT", feed(np.int64([2, 5])), depth, floats[1], floats[2], dtype=np.float32, axis=-1),
        other_feeds=[changes],
        plain=True,
    )


@pytest.mark.parametrize(
    ("result", "message"),
    [
        *((op("RANGE", *dtype([0, 1, step])), "must lead") for dtype in (np.int32, np.float32) for step in (0, -2)),
        (op("FILL", [2, -1], 0), "at least 0, not -1"),
        (op("ONE_HOT", [1], -2, 1, 0, axis=0), "depth must be at least 0"),
        (op("BROADCAST_ARGS", [2], [3]), "2 and 3 do not broadcast"),
        (op("BROADCAST_TO", [1, 2], [1]), "2 does not broadcast to 1"),
    ],
)
def test_nonsense_is_a_model_error(result, message):
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(Model(result).content, backends=["CpuRef"])
