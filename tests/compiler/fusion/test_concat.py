"""Which kernels CpuAcc fuses into one concatenation."""

import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, floats
from ulna.runtime.model import time_steps


def plain(net, x):
    return net.Concat(x, net.Relu(x), net.Neg(x), axis=1)


def round_a_product(net, x):
    return net.Concat(x, net.MatMul(x, floats(8, 8)), net.Relu(x), net.Neg(x), axis=1)


def with_a_fold(net, x):
    return net.Concat(x, net.Softmax(x), axis=1)


def end_to_end(net, x):
    return net.Concat(x, net.Relu(x), axis=0)


CASES = {
    "short rows of a tensor that may be large": (plain, "rows", 8, [3]),
    "a small tensor": (plain, 5, 8, [1, 1, 1]),
    "long rows": (plain, "rows", 200, [1, 1, 1]),
    "neighbours of a product": (round_a_product, "rows", 8, [1, 1, 2]),
    "a fold": (with_a_fold, "rows", 8, [1, 1]),
    "parts that do not interleave": (end_to_end, "rows", 8, [1, 1]),
}


@pytest.mark.parametrize("case", CASES)
def test_only_light_parts_that_interleave_are_joined(case):
    form, rows, columns, parts = CASES[case]
    net, feeds = Net(), {"x": floats(5, columns)}
    file = net.build(y=form(net, net.input("x", [rows, columns])))
    model, reference = (ulna.load(file, backends=[name]) for name in ("CpuAcc", "CpuRef"))
    assert sorted(1 + str(each.step.kernel).count("] + ") for each in time_steps(model, feeds)) == parts
    np.testing.assert_allclose(model.run(feeds)["y"], reference.run(feeds)["y"], rtol=1e-5, atol=1e-6)


def test_a_wide_concatenation_is_cut_into_kernels_of_bounded_size(backend):
    net, x = Net(), floats(5, 8)
    source = net.input("x", ["rows", 8])
    file = net.build(y=net.Concat(*(net.Add(source, float(n)) for n in range(1, 66)), axis=1))
    model = backend.load(file)
    if backend.backend == "CpuAcc":
        assert sorted(1 + str(each.step.kernel).count("] + ") for each in time_steps(model, x)) == [1, 32, 32]
    np.testing.assert_array_equal(model.run(x)["y"], np.hstack([x + n for n in range(1, 66)]))
