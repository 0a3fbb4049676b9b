"""Work that is too large for one kernel is cut, and gives the same answer on every backend."""

import numpy as np
from numpy.testing import assert_array_equal

from tests.support.onnx import Net, floats


def test_a_long_epilogue(backend):
    net, x = Net(), np.arange(15, dtype=np.float32).reshape(3, 5)
    weights = np.arange(35, dtype=np.float32).reshape(5, 7)
    y, expected = net.MatMul(net.input("x", [3, 5]), weights), x @ weights
    for n in range(1, 200):
        y, expected = net.Add(net.Neg(y), float(n)), n - expected
    assert_array_equal(backend.load(net.build(y=y)).run(x)["y"], expected)


def test_a_wide_concatenation(backend):
    net, x = Net(), floats(5, 8)
    source = net.input("x", ["rows", 8])
    file = net.build(y=net.Concat(*(net.Add(source, float(n)) for n in range(1, 66)), axis=1))
    assert_array_equal(backend.load(file).run(x)["y"], np.hstack([x + n for n in range(1, 66)]))
