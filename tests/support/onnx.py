"""Small ONNX models built in memory, and ONNX Runtime as the judge of their answers.

model = one_node("Gather", x, Constant([0, 2]), axis=1)      # an array is an input, named x0, x1, ...
assert_agrees(target, model, {"x0": x})

net = Net()
y = net.Relu(net.Conv(net.input("x", ["batch", 3, 8, 8]), weights, pads=[1] * 4))    # an array is a constant
model = net.build(y=y)
"""

import functools
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

OPSET = 21


class Net:
    """A graph under construction. Each capitalised attribute adds a node, and gives the name of its output."""

    def __init__(self, opset=OPSET):
        self.opset = opset
        self.inputs, self.constants, self.nodes = [], [], []

    def input(self, name, shape, dtype=np.float32):
        """A size is a number, a label or None."""
        self.inputs.append(helper.make_tensor_value_info(name, element_type(dtype), shape))
        return name

    def constant(self, value):
        """Python floats become float32, and Python integers int64."""
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, op, *operands, outputs=None, name=None, **attributes):
        """An operand is a tensor's name, a constant, or None to leave it out. With `outputs`, gives that many names."""
        name = name or f"{op.lower()}{len(self.nodes)}"
        inputs = ["" if each is None else each if isinstance(each, str) else self.constant(each) for each in operands]
        results = [f"{name}:{i}" for i in range(outputs or 1)]
        self.nodes.append(helper.make_node(op, inputs, results, name, **attributes))
        return results if outputs else results[0]

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)
        return functools.partial(self.node, op)

    def proto(self, **outputs):
        """Each keyword names an output of the model."""
        graph = helper.make_graph(
            self.nodes, "test", self.inputs, [onnx.ValueInfoProto(name=name) for name in outputs], self.constants
        )
        renamed = {tensor: name for name, tensor in outputs.items()}
        assert len(renamed) == len(outputs), "one tensor cannot have two names; add an Identity"
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = [renamed.get(name, name) for name in names]
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def build(self, **outputs):
        return self.proto(**outputs).SerializeToString()


@dataclass(frozen=True)
class Constant:
    """Marks an operand of `one_node` as an initializer."""

    value: object


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def body(name, inputs, build):
    """A graph whose nodes `build` adds, from its inputs' names. Its own names differ from those round it."""
    net = Net()
    outputs = [net.Identity(each) for each in build(net, *inputs)]
    own = {each.name for each in net.constants} | {output for node in net.nodes for output in node.output}
    for names in (names for node in net.nodes for names in (node.input, node.output)):
        names[:] = [f"{name}/{each}" if each in own else each for each in names]
    for each in (*net.constants, *net.nodes):
        each.name = f"{name}/{each.name}"
    declared = [helper.make_value_info(each, _type_of(*type_)) for each, type_ in inputs.items()]
    return helper.make_graph(
        net.nodes, name, declared, [onnx.ValueInfoProto(name=f"{name}/{each}") for each in outputs], net.constants
    )


def _type_of(dtype, shape):
    """In place of a shape, `list` declares a sequence."""
    tensor = helper.make_tensor_type_proto(element_type(dtype), None if shape is list else shape)
    return helper.make_sequence_type_proto(tensor) if shape is list else tensor


def one_node(op, *operands, opset=OPSET, outputs=1, dynamic=False, **attributes):
    """A model whose outputs are y0, y1, ... Arrays become inputs, with only their rank declared if `dynamic`."""
    net = Net(opset)
    inputs = [
        net.input(f"x{i}", [None] * each.ndim if dynamic else each.shape, each.dtype)
        if isinstance(each, np.ndarray)
        else each.value
        if isinstance(each, Constant)
        else each
        for i, each in enumerate(operands)
    ]
    results = net.node(op, *inputs, outputs=outputs, **attributes)
    return net.build(**{f"y{i}": result for i, result in enumerate(results)})


def feeds_for(*operands):
    """The feeds of the model that `one_node` makes from the same operands."""
    return {f"x{i}": each for i, each in enumerate(operands) if isinstance(each, np.ndarray)}


def floats(*shape, seed=0, dtype=np.float32):
    """Normally distributed numbers that differ from shape to shape."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def integers(dtype, *shape, seed=0):
    """Drawn from the whole range of the type."""
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def run_onnxruntime(model, feeds):
    """The outputs by name, from the plain kernels: graph optimizations would change the arithmetic under test."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))


def assert_close(found, expected, tolerance=1e-5):
    """Equal shapes, types and integers. Floats may differ by `tolerance` of the largest, however small that is."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected)
        return
    tolerance = max(tolerance, 2 * float(np.finfo(expected.dtype).eps))
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * largest)


def assert_same_bits(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.tobytes() == expected.tobytes(), f"{found} is not {expected}"


def assert_agrees(target, model, *runs, tolerance=1e-5):
    """Loads the model once, and compares it with ONNX Runtime on each set of feeds in turn."""
    assert runs
    loaded = target.load(model)
    for feeds in runs:
        found, expected = loaded.run(feeds), run_onnxruntime(model, feeds)
        assert list(found) == list(expected)
        for name in expected:
            assert_close(found[name], expected[name], tolerance)
