import numpy as np
import pytest

from tests.support.graphs import census, optimized
from tests.support.onnx import Net, assert_agrees, floats

X = floats(2, 6, 5, 16)


def rolled(net, x, axis, shift):
    return net.Concat(net.Slice(x, [shift], [99], [axis]), net.Slice(x, [0], [shift], [axis]), axis=axis)


FORMS = {
    "one axis": (lambda net, x: rolled(net, x, 1, 2), 1),
    "two axes": (lambda net, x: rolled(net, rolled(net, x, 1, 2), 2, -1), 1),
    "two axes, the later first": (lambda net, x: rolled(net, rolled(net, x, 2, 2), 1, -1), 2),
    "reflected": (
        lambda net, x: net.Concat(net.Slice(x, [2], [-99], [1], [-1]), net.Slice(x, [1], [4], [1]), axis=1),
        1,
    ),
    "the last axis": (lambda net, x: rolled(net, x, 3, 2), 0),
    "a dynamic axis": (lambda net, x: rolled(net, x, 0, 1), 0),
    "two tensors": (lambda net, x: net.Concat(*(net.Slice(y, [1], [3], [1]) for y in (x, net.Neg(x))), axis=1), 0),
    "cut on another axis": (lambda net, x: net.Concat(*(net.Slice(x, [i], [i + 2], [2]) for i in (0, 3)), axis=1), 0),
}


def model_of(form):
    net = Net()
    return net.build(y=form(net, net.input("x", ["batch", *X.shape[1:]])))


@pytest.mark.parametrize("name", FORMS)
def test_fixed_slices_of_one_tensor_are_joined_by_a_gather(name):
    form, gathers = FORMS[name]
    counts = census(optimized(model_of(form), {"x": X}))
    assert (counts["Gather"], counts["Concat"]) == (gathers, 0 if gathers else 1)


@pytest.mark.parametrize("name", ["two axes", "reflected"])
def test_a_gathered_roll_gives_onnxruntimes_answer(target, name):
    assert_agrees(target, model_of(FORMS[name][0]), {"x": X}, {"x": np.float32(X[:1])})
