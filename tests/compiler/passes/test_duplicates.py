from tests.support.graphs import census, optimized
from tests.support.onnx import Net, floats
from ulna.compiler.passes.duplicates import merge_duplicates
from ulna.ir.graph import Graph
from ulna.layers.builder import constant, input_port, output_port
from ulna.layers.tensor.elementwise import add


def test_only_the_same_work_on_the_same_inputs_is_merged():
    net = Net()
    x = net.input("x", [5])
    first, second, other = (net.Tanh(net.Mul(x, factor)) for factor in (2.0, 2.0, 3.0))
    graph = optimized(net.build(first=first, second=second, other=other), {"x": floats(5)})
    assert census(graph) == {"mul": 2, "tanh": 2}


def test_constants_of_one_array_become_one():
    table = floats(4)
    x = input_port("x", table.dtype, [4])
    y = add(add(add(x.node, constant(table)), constant(table)), constant(table + 1))
    merged = merge_duplicates(Graph((x,), (output_port("y", y),)))
    assert sum(node.array is not None for node in merged.nodes) == 2
