import numpy as np
import pytest

from tests.support.onnx import assert_close, floats
from tests.support.targets import Target
from ulna import ModelError
from ulna.layers.builder import Builder, constant, input_port, output_port
from ulna.layers.tensor.einsum import einsum

EQUATIONS = {
    "bij, bjk -> bik": [(2, 3, 5), (2, 5, 19)],
    "bqhd,bkhd->bhqk": [(2, 3, 4, 5), (2, 7, 4, 5)],
    "...ij,...jk": [(2, 1, 3, 5), (4, 5, 2)],
    "ij,jk,kl->li": [(2, 3), (3, 4), (4, 5)],
    "i,i,i": [(5,), (5,), (5,)],
    "ij,ij->j": [(1, 4), (3, 4)],
    "b,A": [(3,), (4,)],
    ",i": [(), (4,)],
    "...ii->...i": [(2, 5, 5)],
    "ijii->j": [(3, 2, 3, 3)],
    "ji": [(3, 4)],
    "ij,jk": [(3, 0), (0, 2)],
}


def assert_agrees_with_numpy(target, equations, is_dynamic):
    inputs, outputs, feeds, expected = [], [], {}, {}
    with Builder() as builder:
        for equation in equations:
            shapes = EQUATIONS[equation]
            arrays = {f"{equation}:{i}": floats(*shape, seed=i) for i, shape in enumerate(shapes)}
            ports = [
                input_port(name, x.dtype, [None if is_dynamic and size != 1 else size for size in x.shape])
                for name, x in arrays.items()
            ]
            outputs.append(output_port(equation, einsum(equation, [port.node for port in ports])))
            inputs += ports
            feeds |= arrays
            expected[equation] = np.asarray(np.einsum(equation, *arrays.values()))
        graph = builder.finish(inputs, outputs)
    found = target.compile(graph).run(feeds)
    for equation, wanted in expected.items():
        assert_close(found[equation], wanted)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_every_form_of_equation(is_dynamic):
    assert_agrees_with_numpy(Target("CpuRef"), EQUATIONS, is_dynamic)


def test_products_and_diagonals_of_dynamic_sizes(target):
    assert_agrees_with_numpy(target, ["bqhd,bkhd->bhqk", "...ii->...i"], is_dynamic=True)


def test_narrow_integers_wrap():
    x = np.int8([[100, -90], [77, 3]])
    with Builder():
        assert_close(einsum("ij,jk", [constant(x)] * 2).array, x @ x)


@pytest.mark.parametrize("equation", ["ij", "ij,j", "i1,jk", "ij,jk->ii", "ij,jk->z", "ij,jk", "ii,jk", "ijk...,jk"])
def test_nonsense_is_an_error(equation):
    with Builder(), pytest.raises(ModelError):
        einsum(equation, [constant(floats(2, 3))] * 2)
