import numpy as np
import pytest

import ulna
from tests.support.tflite import Model, feed, op, random


@pytest.mark.parametrize("lengths", [[4, 8], [1, 16], [8, 4]])
def test_a_transform_and_its_parts_are_litert_s(lengths):
    spectrum = op("RFFT2D", feed(random(np.random.default_rng(0), (3, 4, 8))), lengths, dtype=np.complex64)
    model = Model(spectrum, *(op(name, spectrum, dtype=np.float32) for name in ("COMPLEX_ABS", "REAL", "IMAG")))
    results = ulna.load(model.content).run(model.feeds).values()
    for found, expected in zip(results, model.on_litert(plain=True), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)
