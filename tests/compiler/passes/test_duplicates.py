from tests.support.graphs import census, optimized
from tests.support.layers import graph_of
from tests.support.onnx import Net, floats
from ulna.compiler.passes.duplicates import merge_duplicates
from ulna.layers.builder import constant
from ulna.layers.tensor.elementwise import add


def test_only_the_same_work_on_the_same_inputs_is_merged():
    net = Net()
    x = net.input("x", [5])
    first, second, other = (net.Tanh(net.Mul(x, factor)) for factor in (2.0, 2.0, 3.0))
    graph = optimized(net.build(first=first, second=second, other=other), {"x": floats(5)})
    assert census(graph) == {"mul": 2, "tanh": 2}


def test_constants_of_one_array_become_one():
    table = floats(4)
    arrays = table, table, table + 1
    merged = merge_duplicates(graph_of(lambda x: [add(x, constant(each)) for each in arrays], floats(4)))
    assert sum(node.array is not None for node in merged.nodes) == 2
