"""The layers that a plug-in sees mean what the manual says, and are all that it can see."""

import gc
import re
import types
from pathlib import Path

import numpy as np
import pytest

import ulna
from tests.plugin.interpreter import Interpreter
from tests.support.onnx import Constant, Net, assert_close, feeds_for, floats, one_node, run_onnxruntime
from tests.support.random_graphs import RandomGraph
from tests.support.sampling import seeds
from ulna import plugin
from ulna.backends.views import ELEMENTWISE

X, Y, PICTURE = floats(2, 5), floats(2, 5, seed=1), floats(1, 4, 7, 6)
BYTES = np.arange(10, dtype=np.uint8).reshape(2, 5)
FLOAT_FUNCTIONS = "Abs Ceil Cos Elu Erf Exp Floor Gelu HardSwish Log Neg Round Sigmoid Sin Softmax Softplus Sqrt Tanh"

CASES = [
    *((op, [np.abs(X)], {}) for op in FLOAT_FUNCTIONS.split()),
    *((op, [np.abs(X), Y], {}) for op in ("Sub", "Div", "Pow", "Min", "Less", "GreaterOrEqual", "Equal")),
    *((op, [BYTES, BYTES[::-1] + 1], {}) for op in ("Div", "Mod", "BitwiseAnd", "BitwiseOr", "BitwiseXor")),
    *(("BitShift", [BYTES, BYTES % 3], {"direction": side}) for side in ("LEFT", "RIGHT")),
    ("Not", [X > 0], {}),
    ("Cast", [X * 9], {"to": 6}),
    ("Conv", [PICTURE, Constant(floats(6, 2, 3, 2))], {"group": 2, "strides": [2, 3], "pads": [1, 0, 2, 1]}),
    ("Conv", [PICTURE, Constant(floats(3, 4, 2, 2))], {"dilations": [2, 1], "strides": [3, 3]}),
    ("ConvTranspose", [PICTURE, Constant(floats(4, 3, 3, 3))], {"strides": [2, 2], "pads": [1, 0, 2, 1]}),
    ("MatMulInteger", [BYTES, Constant(BYTES.T.astype(np.int8)), Constant(np.uint8(3))], {}),
    ("MaxPool", [PICTURE], {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
    ("AveragePool", [PICTURE], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
    ("ReduceProd", [X, Constant([1])], {}),
    ("Slice", [X, Constant([-1]), Constant([0]), Constant([1]), Constant([-2])], {}),
    ("Pad", [X, Constant([1, 0, 0, 2]), Constant(0.5)], {}),
    ("Concat", [X, Y], {"axis": 1}),
    ("Gather", [X, np.array([[-1, 0]])], {"axis": 1}),
    ("Expand", [X, Constant([3, 1, 1])], {}),
]


@pytest.mark.parametrize(("op", "operands", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_a_backend_written_from_the_manual_agrees_with_onnxruntime(install, op, operands, attributes):
    install(Interpreter)
    feeds = feeds_for(*operands)
    for dynamic in (False, True):
        model = one_node(op, *operands, dynamic=dynamic, **attributes)
        assert_close(ulna.load(model, backends=["Npu"]).run(feeds)["y0"], run_onnxruntime(model, feeds)["y0"])


@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize("seed", seeds(12, 150))
def test_random_graphs_give_the_reference_answers(install, seed, is_quantized):
    install(Interpreter)
    graph = RandomGraph(seed, is_quantized=is_quantized)
    model, reference = (ulna.load(graph.model, backends=names) for names in (["Npu", "CpuRef"], ["CpuRef"]))
    for feeds in graph.runs:
        for found, expected in zip(model.run(feeds).values(), reference.run(feeds).values(), strict=True):
            assert_close(found, expected, 1e-4)


@pytest.fixture
def seen(install):
    """Every layer and partition that the backend is given."""
    seen = []

    class Spy(Interpreter):
        def validate(self, layer):
            seen.append(layer)

        def compile(self, partition):
            seen.append(partition)
            return super().compile(partition)

    install(Spy)
    return seen


def convolution(shape):
    net = Net()
    y = net.Conv(net.input("x", shape), floats(3, 4, 3, 3), strides=[2, 1], pads=[1] * 4, name="conv")
    return net.build(y=net.Relu(y, name="relu"))


def test_a_partition_has_types_attributes_weights_and_names(seen):
    ulna.load(convolution(PICTURE.shape), backends=["Npu"])
    first, conv, relu, last = seen[-1].layers
    assert [each.op for each in seen[-1].layers] == ["transpose", "convolution", "maximum", "transpose"]
    assert (seen[-1].inputs, seen[-1].outputs) == (first.inputs, (last.output,))
    window = {"strides": (2, 1), "dilations": (1, 1), "padding": ((1, 1), (1, 1))}
    assert conv.attributes == {**window, "groups": 1, "zero_point": 0}
    assert (conv.sources, relu.sources) == (("conv",), ("relu",))
    assert (conv.output.dtype, conv.output.shape, conv.output.array) == (np.float32, (1, 4, 6, 3), None)
    assert np.array_equal(conv.inputs[1].array, floats(3, 4, 3, 3).transpose(2, 3, 1, 0))
    assert (relu.inputs[0], relu.inputs[1].array.tolist()) == (conv.output, [[[[0]]]])


def test_dynamic_sizes_are_none_at_load_and_numbers_when_compiled(seen):
    model = ulna.load(convolution([1, 4, "height", 6]), backends=["Npu"])
    (conv,) = {each.output.shape: each for each in seen if each.op == "convolution"}.values()
    assert (conv.output.shape, conv.attributes["padding"]) == ((1, None, 6, 3), ((1, None), (1, 1)))
    for height in (7, 4, 7):
        model.run(floats(1, 4, height, 6))
    assert [each.inputs[0].shape[2] for each in seen if isinstance(each, plugin.Partition)] == [7, 4]


def test_nothing_in_a_view_can_be_changed_or_leads_to_the_graph(seen):
    ulna.load(convolution([1, 4, "height", 6]), backends=["Npu"]).run(PICTURE)
    waiting, kinds = list(seen), set()
    while waiting:
        each = waiting.pop()
        kinds.add(type(each))
        assert not (isinstance(each, np.ndarray) and each.flags.writeable)
        waiting += [part for part in gc.get_referents(each) if not isinstance(part, type)]
    assert {kind.__module__ for kind in kinds if kind.__module__.startswith("ulna")} == {"ulna.plugin"}
    assert not kinds & {list, types.FunctionType}
    with pytest.raises(AttributeError):
        seen[0].op = "add"
    with pytest.raises(TypeError):
        seen[0].attributes["order"] = ()


@pytest.mark.parametrize(
    ("op", "operands", "what"),
    [
        ("CumSum", [X, Constant(1)], "a running total"),
        ("ScatterND", [X, Constant([[0]]), Y[:1]], "a scatter"),
        ("GatherND", [X, np.array([[0, 1]])], "a gather in batches or along several axes"),
        ("Atan", [X], "atan"),
    ],
)
def test_work_with_no_view_goes_to_the_next_backend(seen, op, operands, what):
    content, feeds = one_node(op, *operands), feeds_for(*operands)
    model = ulna.load(content, backends=["Npu", "CpuRef"])
    assert model.placement[0].reason == f"Npu: plug-ins are not shown {what}"
    assert_close(model.run(feeds)["y0"], run_onnxruntime(content, feeds)["y0"])
    with pytest.raises(ulna.UnsupportedError, match=what):
        ulna.load(content, backends=["Npu"])


def test_the_manual_lists_every_elementwise_op_and_public_name():
    manual = (Path(__file__).parents[2] / "docs/plugins.md").read_text()
    assert {*ELEMENTWISE.values(), *plugin.__all__} <= set(re.findall(r"`(\w+)", manual))
