"""Fourier transforms and complex numbers."""

import numpy as np
import pytest

import ulna
from tests.support.hosted import Hosted
from tests.support.tflite import Model, assert_agrees, feed, op, random

PARTS = "COMPLEX_ABS", "REAL", "IMAG"


@pytest.mark.parametrize("lengths", [[4, 8], [1, 16], [8, 4]])
def test_a_transform_and_its_parts_are_litert_s(target, lengths):
    spectrum = op("RFFT2D", feed(random(np.random.default_rng(0), (3, 4, 8))), lengths, dtype=np.complex64)
    rows = op("RESHAPE", spectrum, [3, -1])
    model = Model(spectrum, *(op(name, rows, dtype=np.float32) for name in PARTS))
    loaded = Hosted(target).load(model.content)
    for found, expected in zip(loaded.run(model.feeds).values(), model.on_litert(plain=True), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)


def test_parts_need_no_help_and_a_magnitude_does_not_overflow(target):
    extremes = np.complex64([0, 3e30 - 4e30j, 1j, 2 + 2j, complex(np.inf, 1), complex(np.inf, -np.inf), np.nan])
    x = feed(np.concatenate([random(np.random.default_rng(0), 30, np.complex64), extremes]))
    assert_agrees(target, *(op(name, x, dtype=np.float32) for name in PARTS), plain=True)


def test_parts_of_complex128(target):
    x = feed(random(np.random.default_rng(0), (2, 9), np.complex128))
    assert_agrees(Hosted(target), *(op(name, x, dtype=np.float64) for name in PARTS), plain=True)


def test_complex_casts_and_products(target):
    x, reals = feed(np.complex64([[1.5 - 2j, 3j, -4, 2 + 1j]] * 5)), feed(np.float32([1, -2, 0.5, 7]))
    widened = op("CAST", reals, dtype=np.complex64)
    products = (op("MUL", x, each, fused_activation_function="NONE") for each in (x, widened))
    assert_agrees(
        target, widened, *products, *(op("CAST", x, dtype=each) for each in (np.float32, np.int32)), plain=True
    )


def test_real_numbers_have_no_parts():
    with pytest.raises(ulna.UnsupportedError, match="only complex numbers"):
        ulna.load(Model(op("REAL", feed(np.float32([1])))).content)
