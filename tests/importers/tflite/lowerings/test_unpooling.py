"""MediaPipe's pooling with notes, and its inverse. LiteRT has neither, so the answers are worked out here."""

import struct

import numpy as np
import pytest

import ulna
from tests.support.tflite import Model, assert_gives, feed, op, random


def options(size, strides, activation=0):
    """With SAME padding, and the four numbers that LiteRT's structure has after those that matter."""
    return struct.pack("<10i", 1, *strides[::-1], *size[::-1], activation, 0, 0, 0, 0)


def test_unpooling_puts_each_maximum_back(target):
    x, custom = random(np.random.default_rng(0), (2, 4, 9, 5)), options((2, 3), (2, 3))
    windows = x.reshape(2, 2, 2, 3, 3, 5)
    taps = windows.transpose(0, 1, 3, 5, 2, 4).reshape(2, 2, 3, 5, 6)
    restored = np.where(windows == windows.max((2, 4), keepdims=True), windows, 0).reshape(x.shape)
    maxima, notes = op("MaxPoolingWithArgmax2D", feed(x), count=2, custom=custom)
    cases = [(maxima, taps.max(-1)), (notes, np.float32(taps.argmax(-1)) + np.float32(0.1))]
    assert_gives(target, [*cases, (op("MaxUnpooling2D", maxima, notes, custom=custom), restored)])


def test_a_note_counts_the_padding_and_takes_the_first_of_a_tie(target):
    x = feed(np.float32([-1, -2, 7, 7]).reshape(1, 1, 4, 1))
    maxima, notes = op("MaxPoolingWithArgmax2D", x, count=2, custom=options((1, 3), (1, 1), activation=3))
    expected = np.float32([[0, 6, 6, 6], [1.1, 2.1, 1.1, 0.1]]).reshape(2, 1, 1, 4, 1)
    assert_gives(target, list(zip([maxima, notes], expected, strict=True)))


def test_a_note_that_points_outside_is_refused(target):
    x = np.ones((1, 1, 1, 1), np.float32)
    model = Model(op("MaxUnpooling2D", feed(x), feed(4 * x), custom=options((2, 2), (2, 2))))
    with pytest.raises(ulna.InputError, match="out of range"):
        target.load(model.content).run(model.feeds)
