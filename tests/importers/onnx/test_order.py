import numpy as np
import pytest
from onnx import helper

import ulna
from tests.support.onnx import Net, body
from ulna.importers.onnx.order import writers_first


def load(model):
    return ulna.load(model.SerializeToString(), backends=["CpuRef"])


@pytest.mark.parametrize(
    ("reads", "order"),
    [
        pytest.param({"a": "x", "b": "x", "c": "ba"}, "abc", id="a sound order is kept"),
        pytest.param({"a": "x", "b": "d", "c": "x", "d": "x"}, "adbc", id="a late writer"),
        pytest.param({"a": "bc", "b": "d", "c": "d", "d": "x"}, "dcba", id="a shared writer comes once"),
    ],
)
def test_only_late_nodes_move(reads, order):
    nodes = [helper.make_node("Sum", list(inputs), [output]) for output, inputs in reads.items()]
    assert "".join(node.output[0] for node in writers_first(nodes)) == order


def test_a_long_chain_may_be_backwards():
    nodes = [helper.make_node("Neg", [str(i)], [str(i + 1)]) for i in range(3000)]
    assert list(writers_first(nodes[::-1])) == nodes


@pytest.mark.parametrize(("condition", "expected"), [(True, [-2, -4]), (False, [2, 4])])
def test_a_backwards_branch_may_read_a_later_node(condition, expected):
    net = Net()
    doubled = net.Mul(net.input("x", [2]), 2.0)
    negated, kept = body("then", {}, lambda inner: [inner.Neg(doubled)]), body("else", {}, lambda inner: [doubled])
    negated.node.reverse()
    model = net.proto(y=net.If(net.input("condition", [], bool), then_branch=negated, else_branch=kept))
    model.graph.node.reverse()
    assert load(model).run({"x": np.float32([1, 2]), "condition": condition})["y"].tolist() == expected


def test_a_cycle_is_an_error():
    net = Net()
    model = net.proto(y=net.Neg(net.Add(net.input("x", [2]), "y")))
    with pytest.raises(ulna.ModelError, match="read before anything writes it"):
        load(model)
