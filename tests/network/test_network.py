"""Tensors, names, snapshots and pickles."""

import copy
import enum
import gc
import io
import pickle
import weakref

import numpy as np
import pytest

import ulna
from tests.network.harness import load
from ulna import Network, Quantization

X = np.float32([[1, -2], [-3, 4]])


def small():
    net = Network()
    total = net.add(net.input("x", ["batch", 2]), np.float32([1, 2]), name="total")
    left, _ = net.split(total, 2, 1, name="halves")
    net.output("y", net.activation(left, "relu", name="relu"))
    return net


def test_a_tensor_has_its_inferred_type():
    net, quantization = Network(), Quantization(0.5, 3)
    x = net.input("x", ("batch", None, np.int64(8), 3), np.uint8, quantization=quantization)
    y = net.pooling_2d(x, "max", 2)
    assert (y.name, y.shape, y.dtype, y.quantization) == ("pooling_2d_1", ("batch", None, 4, 3), np.uint8, quantization)
    assert repr(net.dequantize(y, name="z")) == "Tensor('z', ('batch', None, 4, 3), float32)"
    net.output("y", y)
    assert load(net).outputs == (ulna.TensorInfo("y", y.shape, y.dtype, quantization),)


def test_a_default_name_avoids_those_that_are_taken():
    net = Network()
    assert net.floor(net.input("floor_1", [1])).name == "floor_2"


def test_a_tensor_is_found_by_its_name():
    net = small()
    assert net.tensor("halves:1") == net.tensor("halves:1") != small().tensor("halves:1")
    with pytest.raises(ulna.ModelError, match="no tensor 'halves'"):
        net.tensor("halves")


def test_a_tensor_may_be_several_outputs_and_keep_its_name():
    net = small()
    net.output("relu", net.tensor("relu"))
    assert {name: y.tolist() for name, y in load(net).run(X).items()} == {"y": [[2], [0]], "relu": [[2], [0]]}


def test_arguments_are_copied():
    net, addend, order = Network(), np.float32([1, 2]), [1, 0]
    net.output("y", net.transpose(net.add(net.input("x", [2, 2]), addend), order))
    addend[:], order[:] = 0, [0, 1]
    np.testing.assert_array_equal(load(net).run(X)["y"], (X + np.float32([1, 2])).T)


def test_a_loaded_model_does_not_change_with_its_network():
    net = small()
    model = load(net)
    net.output("z", net.floor(net.input("more", [1])))
    assert list(model.run(X)) == list(pickle.loads(pickle.dumps(model)).run(X)) == ["y"]
    assert list(load(net).run({"x": X, "more": [0.5]})) == ["y", "z"]


def test_layers_have_their_names_methods_and_tensors():
    assert [(layer.name, layer.op, layer.outputs) for layer in load(small()).placement] == [
        ("total", "add", ("total",)),
        ("halves", "split", ("halves:0", "halves:1")),
        ("relu", "activation", ("relu",)),
    ]


def test_inner_tensors_can_be_asked_for(target):
    seen = []
    model = target.load(small(), outputs=["halves:1", "y"], debug=lambda layer, name, array: seen.append(name))
    assert {name: y.tolist() for name, y in model.run(X).items()} == {"halves:1": [[0], [6]], "y": [[2], [0]]}
    assert seen == ["total", "halves:0", "halves:1", "relu"]


def test_a_dynamic_size_of_1_broadcasts():
    net = Network()
    net.output("y", net.add(net.input("a", ["rows", 2]), net.input("b", ["rows", 2])))
    np.testing.assert_array_equal(load(net).run({"a": X, "b": X[:1]})["y"], X + X[:1])


def test_load_can_name_the_only_outputs():
    net = Network()
    y = net.add(net.input("x", X.shape), 1)
    np.testing.assert_array_equal(ulna.load(net, backends=["CpuRef"], outputs=[y.name]).run(X)[y.name], X + 1)


class Rectified(Network):
    def add(self, a, b):
        return self.activation(super().add(a, b), "relu")


def test_a_subclass_may_override_a_layer():
    net = Rectified()
    net.output("y", net.add(net.input("x", X.shape), -1))
    model = load(pickle.loads(pickle.dumps(net)))
    assert [layer.op for layer in model.placement] == ["add", "activation"]
    np.testing.assert_array_equal(model.run(X)["y"], (X - 1).clip(0))


def test_what_cannot_be_loaded():
    with pytest.raises(ulna.Error, match="a Network has none"):
        ulna.load(small(), signature="main")
    with pytest.raises(ulna.Error, match="has no custom operators"):
        ulna.load(small(), operators={"Double": abs})
    with pytest.raises(ulna.ModelError, match="no outputs"):
        ulna.load(Network())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_and_its_tensors_can_be_extended_apart(duplicate):
    net = small()
    other, total = duplicate((net, net.tensor("total")))
    other.output("z", other.multiply(total, 2))
    assert load(other).run(X)["z"].tolist() == [[4, 0], [-4, 12]]
    assert list(load(net).run(X)) == ["y"]


def test_a_pickle_names_only_public_things():
    class Word(enum.StrEnum):
        RELU = "relu"

    class Strict(pickle.Unpickler):
        def find_class(self, module, name):
            assert (module, name) in {("builtins", "slice"), ("builtins", "Ellipsis"), ("ulna", "Network")}
            return super().find_class(module, name)

    net = small()
    y = net.activation(net.strided_slice(net.tensor("x"), np.s_[..., np.int8(1) :]), Word.RELU, name=np.str_("z"))
    net.quantize(y, np.dtype(np.int8), Quantization(np.float32(0.5), np.int8(1)), name="q")
    assert Strict(io.BytesIO(pickle.dumps(net))).load().tensor("q").quantization == Quantization(0.5, 1)


FIRST_FORMAT = [
    ("input", {"name": "x", "shape": ("batch", 2), "dtype": "int8", "quantization": {"quantization": (0.5, 1, None)}}),
    ("dequantize", {"x": {"tensor": "x"}, "name": "real"}),
    ("add", {"a": {"tensor": "real"}, "b": {"array": ("float16", (2,), b"\x00\x3c\x00\x40")}, "name": "total"}),
    ("concat", {"parts": ({"tensor": "total"}, [[7, 8]]), "axis": 0, "quantization": None, "name": "joined"}),
    ("output", {"name": "y", "tensor": {"tensor": "joined"}}),
]
"""What pickles hold. Add to it, but never change it."""


def unpickled(version, calls):
    net = Network.__new__(Network)
    net.__setstate__({"version": version, "calls": calls})
    return net


def test_the_first_format_of_pickle_still_opens():
    assert load(unpickled(1, FIRST_FORMAT)).run(np.int8([[3, 5]]))["y"].tolist() == [[2, 4], [7, 8]]


@pytest.mark.parametrize(("version", "calls"), [(2, []), (1, [("attention", {})])])
def test_a_pickle_from_a_later_release_is_refused(version, calls):
    with pytest.raises(ulna.UnsupportedError, match="release of Ulna"):
        unpickled(version, calls)


def test_a_network_is_freed_without_the_collector():
    gc.disable()
    try:
        reference = weakref.ref(small())
        assert reference() is None
    finally:
        gc.enable()
