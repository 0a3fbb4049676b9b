import pytest

from tests.support.attention import scores_of
from tests.support.graphs import nodes_of
from tests.support.onnx import Net, assert_agrees, floats
from ulna.backend import Traits
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile
from ulna.ir import ops


def model_of(parts):
    """The queries, keys and values are these parts of one product, as timm cuts them."""
    net = Net()
    wide = net.Add(net.MatMul(net.input("x", [2, "length", 24]), floats(24, 96) / 4), floats(96))
    split = net.Transpose(net.Reshape(wide, [0, 0, 3, 2, 16]), perm=[2, 0, 3, 1, 4])
    q, k, v = (net.Squeeze(net.Slice(split, [i], [i + 1], [0]), [0]) for i in parts)
    return net.build(y=net.MatMul(net.Softmax(scores_of(net, net.Mul(q, 0.3), net.Mul(k, 1.5))), v))


@pytest.mark.parametrize(("parts", "is_hoisted"), [((0, 1, 2), True), ((2, 0, 1), True), ((0, 0, 2), False)])
def test_scales_go_before_the_cuts_if_those_are_apart(parts, is_hoisted):
    graph = optimize(ModelFile(model_of(parts)).read(), Traits.ALL)
    assert all(node.rank == 3 for node in nodes_of(graph, ops.Map)) == is_hoisted


@pytest.mark.parametrize("parts", [(2, 0, 1), (0, 0, 2)])
def test_the_answer_is_onnxruntimes(target, parts):
    assert_agrees(target, model_of(parts), {"x": floats(2, 1, 24)}, {"x": floats(2, 19, 24)})
