from tests.support.graphs import optimized
from tests.support.onnx import Net, floats
from ulna import dims


def test_sizes_that_must_be_equal_become_one_symbol():
    net = Net()
    a, b, c = (net.input(name, [None, None]) for name in "abc")
    graph = optimized(net.build(y=net.Add(net.Add(a, b), c)), {name: floats(2, 3) for name in "abc"})
    (shape,) = {node.shape for node in graph.nodes}
    assert len({dims.as_symbol(dim) for dim in shape} - {None}) == 2


def test_a_size_that_the_weights_fix_becomes_a_number():
    net = Net()
    graph = optimized(net.build(y=net.MatMul(net.input("x", [2, None]), floats(3, 4))), {"x": floats(2, 3)})
    assert graph.inputs[0].node.shape == (2, 3)
    assert len(graph.checks) == 1
