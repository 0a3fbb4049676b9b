"""A branch that cannot take the exact shapes that a model is imported with."""

import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, assert_close, body, floats
from ulna.layers.control import sound_branches
from ulna.runtime.loading import load_with_shapes

X = floats(1, 4)


def choice(if_true, if_false):
    """Each branch sums rows of the given length."""
    net = Net()
    net.input("x", [1, "n"])
    branches = {
        name: body(name, {}, lambda net, length=length: [net.MatMul("x", np.ones((length, 1), np.float32))])
        for name, length in (("then_branch", if_true), ("else_branch", if_false))
    }
    return net.build(y=net.If(net.input("flag", [], bool), **branches))


def load(content, backend="CpuRef"):
    return load_with_shapes(content, (X.shape, ()), backends=[backend])


@pytest.mark.parametrize(("lengths", "flag"), [((4, 5), True), ((5, 4), False)])
def test_only_a_run_that_takes_the_unsuitable_branch_is_refused(lengths, flag, backend):
    with sound_branches():
        model = load(choice(*lengths), backend.backend)
    assert_close(model.run({"x": X, "flag": np.array(flag)})["y"], X.sum(1, keepdims=True))
    with pytest.raises(ulna.InputError, match="cannot take these shapes"):
        model.run({"x": X, "flag": np.array(not flag)})


def test_shapes_that_suit_neither_branch_are_refused():
    with sound_branches(), pytest.raises(ulna.ModelError, match="MatMul"):
        load(choice(5, 6))


def test_a_branch_that_is_not_known_to_be_sound_is_refused():
    with pytest.raises(ulna.ModelError, match="MatMul"):
        load(choice(4, 7))
