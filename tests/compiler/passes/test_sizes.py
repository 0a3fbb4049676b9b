from tests.support.graphs import nodes_of, optimized
from tests.support.onnx import Net, floats
from tests.support.onnx_cases import cases
from ulna.ir import dims, ops


def test_sizes_that_must_be_equal_become_one_symbol():
    net = Net()
    a, b, c = (net.input(name, [None, None, 1]) for name in "abc")
    joined = net.Concat(net.Concat(a, b, axis=2), c, axis=2)
    graph = optimized(net.build(y=joined), {name: floats(2, 3, 1) for name in "abc"})
    (shape,) = {node.shape[:2] for node in graph.nodes}
    assert len({dims.as_symbol(dim) for dim in shape} - {None}) == 2


def shape_of(net, x, *rest):
    return net.Concat(net.Shape(x, end=2), list(rest), axis=0)


@cases(
    {
        "a reshape to its own sizes": lambda net, x, total: net.Reshape(total, shape_of(net, x, 2, 4)),
        "a product with what a reshape leaves": lambda net, x, total: net.MatMul(
            net.Reshape(total, shape_of(net, x, -1)), floats(8, 2)
        ),
        "a sum with what a reshape leaves": lambda net, x, total: net.Add(
            net.Reshape(total, shape_of(net, x, -1, 4)), floats(2, 4)
        ),
        "a concatenation": lambda net, x, total: net.Concat(total, x, axis=2),
    }
)
def test_a_later_layer_may_show_that_an_operand_is_never_broadcast(row):
    net = Net()
    x, shift, scale = (net.input(name, [None, None, 8]) for name in ("x", "shift", "scale"))
    model = net.build(y=row(net, x, net.Mul(net.Add(x, shift), scale)))
    shapes = [(2, 3, 8), (1, 3, 8), (2, 1, 8)]
    runs = ({"x": floats(2, 3, 8), "shift": floats(*a, seed=1), "scale": floats(*b)} for a in shapes for b in shapes)
    graph = optimized(model, *runs)
    assert {node.inputs[0] for node in nodes_of(graph, ops.Broadcast)} == {port.node for port in graph.inputs[1:]}
    assert {node.shape for node in nodes_of(graph, ops.Broadcast)} == {graph.inputs[0].node.shape}


def test_a_size_that_the_weights_fix_becomes_a_number():
    net = Net()
    graph = optimized(net.build(y=net.MatMul(net.input("x", [2, None]), floats(3, 4))), {"x": floats(2, 3)})
    assert graph.inputs[0].node.shape == (2, 3)
    assert len(graph.checks) == 1
