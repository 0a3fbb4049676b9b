"""Operators that move or repeat blocks of elements."""

import numpy as np
import pytest

import ulna
from tests.support.tflite import Model, assert_agrees, feed, op, random, random_feed


def rearrangements(x):
    """Of a tensor of shape `[6, 4, 6, 36]`."""
    line = op("RESHAPE", x, [6, 24, 36])
    return [
        op("SPACE_TO_BATCH_ND", x, [2, 3], [[1, 1], [0, 3]]),
        op("SPACE_TO_BATCH_ND", line, [5], [[1, 0]]),
        op("BATCH_TO_SPACE_ND", x, [3, 2], [[2, 1], [0, 3]]),
        op("BATCH_TO_SPACE_ND", line, [2], [[0, 1]]),
        op("TILE", x, [1, 2, 3, 1]),
    ]


def test_blocks_of_every_type(target):
    rng = np.random.default_rng(0)
    xs = {dtype: random_feed(rng, (6, 4, 6, 36), dtype) for dtype in [np.float32, np.int8, np.uint8, np.int16]}
    results = [result for x in xs.values() for result in rearrangements(x)]
    for x in (xs[np.float32], xs[np.int8], xs[np.uint8]):
        results += [op("SPACE_TO_DEPTH", x, block_size=2), op("DEPTH_TO_SPACE", x, block_size=3)]
    assert_agrees(target, *results, op("TILE", feed([True, False]), np.int64([3])), steps=0, plain=True)


def test_blocks_with_sizes_given_at_run_time(target):
    rng = np.random.default_rng(0)
    x = random_feed(rng, (4, 4, 6, 4), dynamic_axes=[0, 1, 2])
    block, margins, repeats = (feed(np.int32(each)) for each in ([2, 2], [[1, 1], [0, 2]], [1, 2, 1, 3]))
    assert_agrees(
        target,
        op("SPACE_TO_BATCH_ND", x, block, margins),
        op("BATCH_TO_SPACE_ND", x, block, margins),
        op("SPACE_TO_DEPTH", x, block_size=2),
        op("DEPTH_TO_SPACE", x, block_size=2),
        op("TILE", x, repeats),
        other_feeds=[{x: random(rng, (3, 2, 8, 4)), block: [1, 3], margins: [[0, 1], [1, 0]], repeats: [2, 1, 1, 1]}],
        plain=True,
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: op("SPACE_TO_DEPTH", x, block_size=2), "size 3 does not fall into whole blocks"),
        (lambda x: op("DEPTH_TO_SPACE", x, block_size=2), "size 5 does not fall into whole blocks"),
        (lambda x: op("DEPTH_TO_SPACE", x, block_size=0), "at least 1, not 0"),
        (lambda x: op("SPACE_TO_BATCH_ND", x, [1, 1], [[0, -1], [0, 0]]), "at least 0, not -1"),
        (lambda x: op("BATCH_TO_SPACE_ND", x, [2, 1], [[5, 4], [0, 0]]), "cropped size"),
        (lambda x: op("TILE", x, [2]), "1 repeats"),
        (lambda x: op("TILE", x, [1, 1, -1, 1]), "at least 0, not -1"),
    ],
)
def test_nonsense_is_a_model_error(build, message):
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(Model(build(feed(np.ones((2, 4, 3, 5), np.float32)))).content, backends=["CpuRef"])
