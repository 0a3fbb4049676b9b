import numpy as np
import pytest

from tests.support.graphs import census, optimized
from tests.support.onnx import Net, floats
from tests.support.onnx_cases import cases

RUNS = [{"x": floats(2, 6, 4)}, {"x": floats(3, 10, 4)}]


@pytest.fixture
def net():
    net = Net()
    net.input("x", ["batch", "length", 4])
    return net


def size(net, axis):
    return net.Unsqueeze(net.Gather(net.Shape("x"), axis), [0])


@cases(
    {
        "gathered": lambda net: net.Concat(size(net, 1), size(net, 0), [2, -1], axis=0),
        "sliced": lambda net: net.Concat(net.Slice(net.Shape("x"), [0], [-1]), [2, 2], axis=0),
        "multiplied": lambda net: net.Concat(net.Mul(size(net, 0), size(net, 1)), [4], axis=0),
        "divided": lambda net: net.Concat(size(net, 0), net.Div(size(net, 1), [2]), [8], axis=0),
        "reduced": lambda net: net.ReduceProd(net.Shape("x")),
        "cast": lambda net: net.Cast(net.Cast(net.Concat(size(net, 1), [-1], axis=0), to=6), to=7),
        "selected": lambda net: net.Where(net.Equal(shape := net.Concat(size(net, 1), [-7], axis=0), -7), -1, shape),
    }
)
def test_arithmetic_on_sizes_leaves_no_nodes(net, row):
    graph = optimized(net.build(y=net.Reshape("x", row(net))), *RUNS)
    assert census(graph) == {"Reshape": 1}
    assert not graph.measures


def test_sizes_that_depend_on_data_are_measured(net):
    end = net.Reshape(net.ArgMax(net.ReduceSum("x", [0, 2], keepdims=0)), [1])
    assert len(optimized(net.build(y=net.Neg(net.Slice("x", [0], end, [1]))), *RUNS).measures) == 1


def test_arithmetic_on_constants_leaves_no_nodes(net):
    y = net.MatMul("x", net.Transpose(net.Tanh(net.MatMul(floats(3, 2), floats(2, 4)))))
    assert census(optimized(net.build(y=y), *RUNS)) == {"MatMul": 1}


def test_a_large_filled_tensor_is_not_stored():
    net = Net()
    y = net.Add(net.input("x", [1]), net.ConstantOfShape([512, 512]))
    assert census(optimized(net.build(y=y), {"x": np.float32([1])}))["Broadcast"] == 1
