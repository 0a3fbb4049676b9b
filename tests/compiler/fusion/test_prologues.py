import numpy as np
import pytest

from tests.support.onnx import Net, assert_agrees, floats
from tests.support.packed import Blocks
from tests.support.sampling import IS_FULL
from ulna.backend import Traits
from ulna.backends.cpu_ref import CpuRef
from ulna.compiler.assignment import Assignment
from ulna.compiler.fusion import fuse
from ulna.compiler.fusion.in_place import with_updates_in_place
from ulna.compiler.fusion.prologues import PackedKernel, with_packed_kernels
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile

FIRST, SECOND, NARROW = Blocks(32, 32), Blocks(32, 32, seed=1), Blocks(16, 32)


def norm(net, x):
    return net.LayerNormalization(x, floats(32), floats(32, seed=1))


def gated(net, x):
    x = norm(net, x)
    return {"y": net.Mul(net.Sigmoid(FIRST.product(net, x)), SECOND.product(net, x))}


def siblings(net, x):
    x = norm(net, x)
    return {"y": FIRST.product(net, x), "z": NARROW.product(net, x)}


def gate_that_is_an_output(net, x):
    gate = FIRST.product(net, x)
    return {"y": net.Mul(gate, SECOND.product(net, x)), "gate": gate}


def gate_that_is_transposed(net, x):
    return {"y": net.Mul(net.Transpose(FIRST.product(net, x)), SECOND.product(net, x))}


def gate_of_other_rows(net, x):
    return {"y": net.Mul(FIRST.product(net, net.Slice(x, [0], [1])), SECOND.product(net, x))}


def norm_that_is_added_back(net, x):
    x = norm(net, x)
    return {"y": net.Add(FIRST.product(net, x), x)}


def norm_that_is_an_output(net, x):
    x = norm(net, x)
    return {"y": FIRST.product(net, x), "normal": x}


def rows_that_are_columns(net, x):
    return {"y": FIRST.product(net, net.Transpose(x))}


def source_that_is_overwritten(net, x):
    joined = net.Concat(x, x, axis=0)
    normal = net.Reshape(norm(net, joined), [64, 32])
    first = NARROW.product(net, normal)
    updated = net.ScatterND(joined, [[3]], net.Concat(*[net.Slice(first, [0], [1])] * 2, axis=1))
    return {"y": net.Add(FIRST.product(net, normal), updated)}


LINKS = {
    gated: [3],
    siblings: [2, 2],
    gate_that_is_an_output: [1, 1],
    gate_that_is_transposed: [1, 1],
    gate_of_other_rows: [1, 1],
    norm_that_is_added_back: [1],
    norm_that_is_an_output: [1],
    rows_that_are_columns: [1],
    source_that_is_overwritten: [1, 1],
}


def model_of(form):
    net = Net()
    return net.build(**form(net, net.input("x", [32, 32])))


@pytest.mark.parametrize("form", LINKS)
def test_a_product_takes_in_only_what_nothing_else_needs(form):
    ((_, part),) = Assignment(optimize(ModelFile(model_of(form)).read(), Traits.ALL), [CpuRef()]).partitions()
    program = with_packed_kernels(with_updates_in_place(fuse(part.inputs, part.nodes, part.outputs), []))
    assert [len(each.links) for each in program.kernels if isinstance(each, PackedKernel)] == LINKS[form]


@pytest.mark.parametrize("form", LINKS if IS_FULL else [siblings])
def test_the_answers_stay_the_same(gpu, form):
    assert_agrees(gpu, model_of(form), {"x": np.float32(floats(32, 32))})
