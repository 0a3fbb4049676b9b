"""Operators on the bits of the stored numbers."""

import numpy as np

from tests.support.tflite import assert_agrees, assert_gives, feed, op, random


def test_bitwise_operators(target):
    rng, results = np.random.default_rng(0), []
    for dtype in [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32]:
        x, counts = feed(random(rng, (2, 37), dtype)), feed(np.arange(-2, 35).astype(dtype))
        results += [op("BITWISE_XOR", x, random(rng, (2, 1), dtype)), op("RIGHT_SHIFT", x, counts)]
    assert_agrees(target, *results, plain=True)


BITCASTS = [
    (np.float32, np.int32, (3, 5)),
    (np.int8, np.uint8, (19,)),
    (np.float32, np.uint8, (3, 5)),
    (np.int64, np.int16, ()),
    (np.int8, np.int32, (19, 4)),
    (np.uint32, np.int64, (2,)),
]


def test_bitcasts_split_and_join_elements(target):
    rng = np.random.default_rng(0)
    assert_agrees(
        target,
        *(op("BITCAST", feed(random(rng, shape, source)), dtype=dtype) for source, dtype, shape in BITCASTS),
        plain=True,
    )


def test_bitcasts_keep_the_bits_of_a_nan(target):
    words, halves = np.uint32([0x7FA00001, 0xFFC12345, 0x80000000]), np.uint16([0x7D01, 0xFE45, 0x3C00])
    pairs = [(words, words.view(np.float32)), (halves, halves.view(np.float16))]
    assert_gives(target, [(op("BITCAST", feed(a), dtype=b.dtype), b) for pair in pairs for a, b in (pair, pair[::-1])])
