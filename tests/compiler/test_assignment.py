import pytest

import ulna
from tests.support.onnx import Net, assert_close, floats, run_onnxruntime
from ulna.backends.cpu_ref import CpuRef
from ulna.compiler.assignment import Assignment
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile
from ulna.ir import ops
from ulna.ir.printer import format_graph
from ulna.tools.sample_runs import executor_of


class Picky(CpuRef):
    name = "Picky"

    def validate(self, node):
        return "no products" if isinstance(node.op, ops.MatMul) else None


def two_branches():
    net = Net()
    x = net.Relu(net.input("x", ["batch", 3]), name="relu")
    left, right = (net.Tanh(net.MatMul(x, floats(3, 3, seed=seed), name=f"dense{seed}")) for seed in (1, 2))
    return net.build(y=net.Sum(left, right, x))


@pytest.fixture
def graph():
    return optimize(ModelFile(two_branches()).read())


def test_a_layer_goes_to_the_first_backend_that_takes_it(graph):
    relu, dense, *_ = Assignment(graph, [Picky(), CpuRef()]).placement()
    assert relu == ulna.Placement("relu", "Relu", ("Picky",), "first choice")
    assert dense == ulna.Placement("dense1", "MatMul", ("CpuRef",), "Picky: no products")


def test_nothing_outside_the_list_computes(graph):
    with pytest.raises(ulna.UnsupportedError, match=r"MatMul \('dense1', 'dense2'\): Picky: no products"):
        Assignment(graph, [Picky()])


def test_parallel_branches_share_their_partitions(graph):
    parts = Assignment(graph, [Picky(), CpuRef()]).partitions()
    assert [(backend.name, len(part.inputs), len(part.outputs)) for backend, part in parts] == [
        ("Picky", 1, 1),
        ("CpuRef", 1, 2),
        ("Picky", 3, 1),
    ]


def test_a_divided_graph_gives_the_same_answer(graph):
    (found,) = executor_of(Assignment(graph, [Picky(), CpuRef()])).run([floats(2, 3)], {})
    assert_close(found, run_onnxruntime(two_branches(), {"x": floats(2, 3)})["y"])


def test_a_graph_prints_as_a_line_for_each_node(graph):
    lines = format_graph(graph).splitlines()
    assert (lines[0], lines[-1]) == ("input %x: float32[x[0], 3]", "output y = %7")
    assert lines[2].startswith("%2: float32[x[0], 3] = MatMul(%1, const float32[3, 3])")
