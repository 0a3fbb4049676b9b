import math

import numpy as np
import pytest

from ulna.ir import scalar
from ulna.ir.scalar import functions


def evaluated(function, *arrays):
    return scalar.evaluate(function(*(scalar.operand(i, each.dtype) for i, each in enumerate(arrays))), arrays)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float32])
def test_floor_division_and_modulo_are_pythons(dtype):
    a, b = np.arange(-10, 11).astype(dtype)[:, None], np.array([-4, -3, -1, 1, 3, 4], dtype)
    np.testing.assert_array_equal(evaluated(functions.floor_divide, a, b), a // b)
    np.testing.assert_array_equal(evaluated(functions.floor_modulo, a, b), a % b)


def test_sigmoid_saturates_without_a_nan():
    assert evaluated(functions.sigmoid, np.float32([-np.inf, -200, 0, 200, np.inf])).tolist() == [0, 0, 0.5, 1, 1]


def test_gelu_weighs_by_the_normal_distribution():
    x = np.linspace(-3, 3, 13)
    np.testing.assert_allclose(evaluated(functions.gelu, x), [each * math.erfc(-each / 2**0.5) / 2 for each in x])
