"""Custom operators as Python functions, in both formats."""

import pickle
import pickletools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from flatbuffers import flexbuffers
from onnx import TensorProto, helper, numpy_helper

import ulna
from tests.support import tflite, tflite_programs
from tests.support.onnx import Net, assert_close, body, floats, one_node
from ulna.plugin import Operator, Tensor

X = floats(2, 3)


def double(x):
    return x + x


def like_input(x):
    return x


def onnx_double(shape=X.shape, declared=None, **attributes):
    net = Net()
    proto = net.proto(y=net.Double(net.input("x", shape), domain="acme", name="twice", **attributes))
    if declared:
        proto.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", *declared))
    return proto.SerializeToString()


def tflite_double(dynamic_axes=(), stored_as=(), **options):
    y = tflite.op("Double", tflite.feed(X, name="x", dynamic_axes=dynamic_axes), name="y", **options)
    y.stored_as = dict(stored_as)
    return tflite.Model(y).content


def load(model, **operators):
    return ulna.load(model, backends=["CpuRef"], operators=operators)


# Where it runs


def test_it_runs_in_python_whichever_backend_is_listed_alone(backend):
    net = Net()
    y = net.Neg(net.Double(net.Relu(net.input("x", ["rows", 3])), domain="acme", name="twice"))
    model = backend.load(net.build(y=y), operators={"Double": double})
    with model.profile() as profile:
        for x in (X, floats(5, 3), floats(0, 3)):
            assert_close(model.run(x)["y"], -2 * np.maximum(x, 0))
    assert [each.backends for each in model.placement] == [(backend.backend,), ("Python",), (backend.backend,)]
    assert model.placement[1].reason == "its function is given in operators"
    assert {event.backend for event in profile.events} == {backend.backend, "Python"}
    assert "Custom on Python" in model.to_dot()


def test_a_quantized_tensor_is_real_numbers_to_the_function(backend):
    x = tflite.feed(np.array([-128, -3, 0, 5, 127], np.int8), ulna.Quantization(0.5, -3))
    y = tflite.op("Double", x, quantization=ulna.Quantization(0.25, 10), name="y")
    found = backend.load(tflite.Model(y).content, operators={"Double": double}).run(x.array)["y"]
    assert_close(found, np.array([-128, 10, 22, 42, 127], np.int8))


def test_it_runs_in_a_loop_that_changes_its_size(target):
    def step(net, number, goes_on, x):
        return goes_on, net.Repeat(x, domain="acme")

    net, inputs = Net(), {"number": (np.int64, []), "goes_on": (bool, []), "carried": (np.float32, [None])}
    y = net.Loop(net.input("count", [], np.int64), None, net.input("x", [None]), body=body("step", inputs, step))
    repeat = Operator(lambda x: np.repeat(x, 2), results=lambda x: Tensor(x.dtype, [None]))
    model = target.load(net.build(y=y), operators={"Repeat": repeat})
    for count in (0, 3):
        assert_close(model.run({"count": count, "x": X[0]})["y"], np.repeat(X[0], 2**count))


def test_it_runs_only_in_the_branch_that_is_taken(target):
    calls, x = [], tflite.feed(X, name="x", dynamic_axes=[0])
    flag = tflite.feed(np.array(True), name="flag")
    results = tflite_programs.if_(flag, lambda x: [tflite.op("Double", x)], lambda x: [tflite.op("NEG", x)], x)
    content = tflite_programs.Program([flag, x], results).content
    model = target.load(content, operators={"Double": lambda x: calls.append(1) or x + x})
    for flag, expected in ((True, 2 * X), (False, -X)):
        assert_close(*model.run({"flag": flag, "x": X}).values(), expected)
    assert len(calls) == 1


def test_calls_are_neither_folded_nor_merged_and_may_reuse_a_buffer(target):
    count = np.zeros(1, np.float32)
    net = Net()
    constant = net.constant([0.0])
    first, second = (net.Tick(constant, domain="acme") for _ in range(2))
    model = target.load(net.build(a=first, b=second), operators={"Tick": lambda _: np.add(count, 1, out=count)})
    assert [sorted(each.item() for each in model.run({}).values()) for _ in range(2)] == [[1, 2], [3, 4]]


def test_runs_overlap():
    model, feeds = load(onnx_double([None]), Double=double), [floats(1 + i % 5, seed=i) for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(each["y"], 2 * x) for x, each in zip(feeds, pool.map(model.run, feeds), strict=True))


def test_an_input_of_no_declared_rank_can_feed_it():
    model = load(onnx_double(None), Double=double)
    for x in (X, X[0], X[0, 0]):
        assert_close(model.run(x)["y"], np.asarray(2 * x))


@pytest.mark.parametrize("results", [None, lambda x: Tensor(x.dtype, [None, 3])], ids=["guessed", "measured"])
@pytest.mark.parametrize(("name", "count"), [("before:0", 0), ("twice:0", 1), ("size:0", 1)])
def test_it_is_called_only_if_the_chosen_outputs_need_it(results, name, count):
    net, calls = Net(), []
    twice = net.Double(net.Neg(net.input("x", X.shape), name="before"), domain="acme", name="twice")
    content = net.build(y=net.Double(net.Size(twice, name="size"), domain="zeta"))
    operators = {"acme.Double": Operator(lambda x: calls.append(x) or x, results=results), "zeta.Double": calls.append}
    ulna.load(content, backends=["CpuRef"], operators=operators, outputs=[name]).run(X)
    assert len(calls) == count


def test_the_debug_callback_sees_its_results():
    seen = {}
    ulna.load(onnx_double(), operators={"Double": double}, debug=lambda _, name, x: seen.update({name: x})).run(X)
    assert_close(seen["y"], 2 * X)


@pytest.mark.parametrize("operator", [double, Operator(double, results=like_input)])
def test_a_pickle_holds_only_public_names(operator):
    content = pickle.dumps(load(tflite_double(), Double=operator))
    assert_close(pickle.loads(content).run(X)["y"], 2 * X)
    modules = {text for _, text, _ in pickletools.genops(content) if isinstance(text, str) and text.startswith("ulna")}
    assert modules <= {"ulna.plugin", "ulna.runtime.loading"}


# What the function is given


def test_several_inputs_and_outputs_with_one_left_out(target):
    def split(x, absent, limit):
        assert absent is None
        return x[x < limit], np.int64(np.sum(x >= limit))

    def results(x, absent, limit):
        assert (x.shape, x.array, absent, limit.array) == ((None, 3), None, None, 0.5)
        return Tensor(x.dtype, [None]), Tensor(np.int64, [])

    net = Net()
    low, count = net.Split(net.input("x", [None, 3]), None, 0.5, domain="acme", outputs=2)
    operators = {"acme.Split": Operator(split, results=results)}
    model = target.load(net.build(low=net.Neg(low), count=count), operators=operators)
    for x in (X, floats(7, 3), np.ones((1, 3), np.float32)):
        assert_close(model.run(x)["low"], -x[x < 0.5])
        assert model.run(x)["count"] == np.sum(x >= 0.5)


def attributes_given(model):
    """To a second call, after the first has emptied the lists."""
    calls = []

    def function(x, **attributes):
        if not calls:
            for each in attributes.values():
                if isinstance(each, list):
                    each.clear()
        calls.append(attributes)
        return x

    loaded = load(model, Double=function)
    loaded.run(X)
    loaded.run(X)
    return calls[-1]


def test_onnx_attributes_are_plain_values():
    plain = {"n": 3, "ratio": 0.5, "mode": "größe", "raw": b"\xff", "ns": [1, 2], "fs": [0.25], "modes": ["a", "b"]}
    table = numpy_helper.from_array(X)
    found = attributes_given(onnx_double(**plain, table=table, tables=[table]))
    for array in (found.pop("table"), *found.pop("tables")):
        assert np.array_equal(array, X) and not array.flags.writeable
    assert repr(sorted(found.items())) == repr(sorted(plain.items()))


OPTIONS = {"blob": b"\0\1", "flag": True, "inner": {"names": ["a", "b"], "none": None}, "rows": [[1], [2.5]]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [(bytes(flexbuffers.Dumps(OPTIONS)), OPTIONS), (b"\3\0\0\0", {"options": b"\3\0\0\0"}), (b"", {})],
    ids=["flexbuffer", "struct", "none"],
)
def test_tflite_options_are_decoded_if_they_are_a_flexbuffer(content, expected):
    assert repr(attributes_given(tflite_double(custom=content))) == repr(expected)


def test_it_cannot_write_to_a_feed():
    x = X.copy()
    with pytest.raises(ulna.Error, match=r"function for acme\.Double 'twice' raised ValueError.*read-only") as caught:
        load(onnx_double(), Double=lambda x: np.add(x, x, out=x)).run(x)
    assert isinstance(caught.value.__cause__, ValueError) and np.array_equal(x, X)


# Its results


@pytest.mark.parametrize(
    ("model", "function", "shape"),
    [
        (onnx_double(declared=(TensorProto.INT32, [6])), lambda x: x.ravel().astype(np.int32), (6,)),
        (onnx_double(declared=(TensorProto.FLOAT, ["n", 2])), np.transpose, ("n", 2)),
        (onnx_double(declared=(TensorProto.BOOL, None)), np.signbit, (2, 3)),
        (tflite_double(stored_as={"shape": [3, 2]}), np.transpose, (3, 2)),
        (tflite_double([0], {"shape": [3, 1], "shapeSignature": [3, -1]}), np.transpose, (3, None)),
        (tflite_double(stored_as={"hasRank": True}), np.sum, ()),
        (tflite_double([0]), double, (None, 3)),
    ],
    ids=["onnx", "onnx dynamic", "onnx type alone", "tflite", "tflite dynamic", "tflite scalar", "tflite no rank"],
)
def test_results_are_as_the_file_declares_and_else_like_the_input(model, function, shape):
    loaded = load(model, Double=function)
    assert loaded.outputs[0].shape == shape
    assert_close(loaded.run(X)["y"], np.asarray(function(X)))


def test_a_rule_overrules_the_file():
    model = load(tflite_double(stored_as={"shape": [1]}), Double=Operator(double, results=like_input))
    assert_close(model.run(X)["y"], 2 * X)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: None, "gave NoneType as result 0, which must be a NumPy array"),
        (lambda x: (x, x), "gave 2 results, but must give 1"),
        (
            lambda x: x[:1],
            r"gave float32\[1, 3\] as result 0, which must be float32\[2, 3\], like its first .*results=",
        ),
        (lambda x: x.astype(np.float64), r"gave float64\[2, 3\]"),
    ],
)
def test_results_are_checked(function, message):
    with pytest.raises(ulna.Error, match=f"the function for acme.Double 'twice' {message}"):
        load(onnx_double([None, 3]), Double=function).run(X)


def test_a_guessed_shape_is_checked_though_only_the_shape_is_read():
    net = Net()
    model = load(net.build(y=net.Shape(net.Flip(net.input("x", X.shape), domain="acme"))), Flip=np.transpose)
    with pytest.raises(ulna.Error, match=r"gave float32\[3, 2\]"):
        model.run(X)


# Mistakes that the load finds


def two_domains():
    net = Net()
    return net.build(y=net.Double(net.Double(net.input("x", X.shape), domain="acme"), domain="zeta"))


@pytest.mark.parametrize(
    ("model", "operators", "message"),
    [
        (onnx_double(), {}, r"acme.Double \('twice'\): .* operators=\{'Double': function\}"),
        (tflite_double(), {}, r"CUSTOM:Double \('y'\): .* operators=\{'Double': function\}"),
        (onnx_double(), {"Dubble": double}, "'Dubble', which the model does not use; .* are 'acme.Double'"),
        (tflite_double(), {"Dubble": double}, "'Dubble', which the model does not use; .* are 'Double'"),
        (one_node("Relu", X), {"Double": double}, "it has no custom operators"),
        (one_node("Relu", X), {"Relu": double}, "'Relu', which is a built-in operator"),
        (tflite_double(), {"ADD": double}, "'ADD', which is a built-in operator"),
        (two_domains(), {"Double": double}, "may mean 'acme.Double' or 'zeta.Double'"),
        (onnx_double(), {"Double": double, "acme.Double": double}, "twice, with and without its domain"),
        (onnx_double(), {"Double": 2}, "must be a function or a ulna.plugin.Operator, not 2"),
        (onnx_double(gain=2), {"Double": double}, r"must take 1 inputs and the attributes \['gain'\]"),
        (onnx_double(then=body("b", {}, lambda net: [])), {"Double": double}, "'then' must be numbers, strings or"),
        (one_node("Noise", domain="acme"), {"Noise": lambda: X}, "does not give its results' types and shapes; use"),
        (onnx_double(), {"Double": Operator(double, results=lambda x: x.shape)}, "must give 1 of ulna.plugin.Tensor"),
        (onnx_double(), {"Double": Operator(double, results=lambda x: 1 / 0)}, "`results` .* raised ZeroDivision"),
        (onnx_double(), {"Double": Operator(double, results=lambda x: Tensor(bool, [-1]))}, "not negative, or None"),
        (onnx_double(), {"Double": Operator(double, results=lambda x: Tensor(str, []))}, "holds numbers or booleans"),
        (onnx_double(), {"Double": Operator(double, results=lambda x: Tensor(bool, 3))}, "a NumPy type and a shape"),
        (onnx_double(), {"Double": Operator(double, results=lambda x: Tensor(bool, [2**70]))}, "no array can have"),
        (onnx_double(), {"Double": Operator(double, results=lambda x: Tensor(bool, [1] * 70))}, "no array can have"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named(model, operators, message):
    with pytest.raises(ulna.Error, match=message):
        load(model, **operators)


def test_it_cannot_be_pinned():
    with pytest.raises(ulna.Error, match="'twice' cannot be pinned"):
        ulna.load(onnx_double(), operators={"Double": double}, pin={"twice": "CpuRef"})


@pytest.mark.parametrize(("op", "domain"), [("Gelu", "com.microsoft"), ("Binarizer", "ai.onnx.ml"), ("Novel", "")])
def test_all_but_the_standards_built_in_operators_can_be_supplied(op, domain):
    assert_close(load(one_node(op, X, domain=domain), **{op: double}).run(X)["y0"], 2 * X)


def test_a_bare_name_leaves_the_standards_operator_alone():
    net = Net()
    model = load(net.build(y=net.Neg(net.Neg(net.input("x", X.shape), domain="acme"))), Neg=double)
    assert_close(model.run(X)["y"], -2 * X)
