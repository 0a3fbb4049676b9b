from tests.support.graphs import census, optimized
from tests.support.onnx import Net, floats


def test_only_the_same_work_on_the_same_inputs_is_merged():
    net = Net()
    x = net.input("x", [5])
    first, second, other = (net.Tanh(net.Mul(x, factor)) for factor in (2.0, 2.0, 3.0))
    graph = optimized(net.build(first=first, second=second, other=other), {"x": floats(5)})
    assert census(graph) == {"mul": 2, "tanh": 2}
