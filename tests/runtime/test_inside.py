"""Inner tensors as outputs, the debug callback, the drawing and pins."""

import re

import numpy as np
import onnx
import pytest

import ulna
from tests.support import tflite
from tests.support.model_cache import cache_models
from tests.support.onnx import Net, assert_close, floats
from tests.support.runtime import BIAS, WEIGHTS, counter, dense, dense_of, till

X = floats(2, 16)
TENSORS = {"dense:0": X @ WEIGHTS, "shift:0": X @ WEIGHTS + BIAS, "y": dense_of(X)}


def without_rank():
    model = onnx.load_from_string(dense())
    model.graph.input[0].type.tensor_type.ClearField("shape")
    return model.SerializeToString()


@pytest.mark.parametrize("names", [["y", "dense:0"], ["shift:0"]], ids=str)
@pytest.mark.parametrize("content", [dense, without_rank])
def test_any_tensor_can_be_an_output(backend, content, names):
    model = backend.load(content(), outputs=names)
    results = model.run(X)
    assert list(results) == [info.name for info in model.outputs] == names
    assert [name for layer in model.placement for name in layer.outputs] == list(TENSORS)
    for name in names:
        assert_close(results[name], TENSORS[name])


def test_a_later_layer_whose_size_depends_on_data_is_not_computed(backend):
    net = Net()
    content = net.build(y=net.NonZero(net.Relu(net.input("x", X.shape), name="relu")))
    model = backend.load(content, outputs=["relu:0"])
    assert [layer.backends for layer in model.placement] == [(backend.backend,), ()]
    assert_close(model.run(X)["relu:0"], X.clip(0))


def test_an_inner_tensor_of_a_quantized_model_keeps_its_integers(backend):
    x = tflite.random_feed(np.random.default_rng(0), (3, 8), np.int8)
    inner = tflite.op("ADD", x, x, quantization=tflite.quantization_for(np.int8, 8.0, 3), name="twice")
    model = backend.load(tflite.Model(tflite.op("RELU", inner)).content, outputs=["twice"])
    alone = tflite.Model(inner)
    assert model.outputs == ulna.load(alone.content).outputs
    np.testing.assert_array_equal(model.run(x.array)["twice"], *alone.on_litert())


@pytest.mark.parametrize(
    ("content", "options", "complaint"),
    [
        (dense, {"outputs": ["dense"]}, "tensor 'dense'; the nearest names are 'dense:0'"),
        (without_rank, {"outputs": ["dense"]}, "the nearest names are 'dense:0'"),
        (counter, {"outputs": ["loop/add0:0"]}, "outside a branch or a loop"),
        (dense, {"outputs": "y"}, "list of names"),
        (dense, {"outputs": []}, "list of names"),
        (dense, {"debug": True}, "must be a function"),
        (dense, {"pin": ["dense"]}, "dict by name"),
        (dense, {"pin": {"dens": "CpuRef"}}, "no layer 'dens' to pin; the nearest names are 'dense'"),
        (dense, {"pin": {"dense": "GpuAcc"}}, "not among the backends"),
    ],
)
def test_what_cannot_be_meant_is_refused(content, options, complaint):
    with pytest.raises(ulna.Error, match=complaint):
        ulna.load(content(), **options)


def test_the_callback_sees_each_layer_and_cannot_spoil_the_results(backend):
    seen = []

    def debug(layer, name, array):
        seen.append((layer.op, layer.backends, name))
        assert_close(array, TENSORS[name])
        array[...] = np.nan

    results = backend.load(dense(), debug=debug).run(X, on_device=True)
    assert seen == [(op, (backend.backend,), name) for op, name in zip(["MatMul", "Add", "Relu"], TENSORS, strict=True)]
    assert list(results) == ["y"]
    assert_close(results["y"].numpy(), TENSORS["y"])


def test_the_callback_passes_over_handles_and_leaves_the_state_alone():
    seen = []
    stream = ulna.load(till(), debug=lambda layer, _, array: seen.append((layer.op, array.item()))).stream()
    assert [stream.run([1])["total"].item() for _ in range(2)] == [10.5, 20.5]
    assert seen[3:] == [("READ_VARIABLE", 10.5), ("GATHER", 10), ("ADD", 20.5)]


def test_the_cache_tells_these_options_apart(monkeypatch):
    cache_models(monkeypatch)
    for _ in range(2):
        seen = []
        assert list(ulna.load(dense()).run(X)) == ["y"]
        assert list(ulna.load(dense(), outputs=["dense:0"]).run(X)) == ["dense:0"]
        assert ulna.load(dense(), pin={"dense": "CpuRef"}).placement[0].backends == ("CpuRef",)
        ulna.load(dense(), debug=lambda _, name, __, seen=seen: seen.append(name)).run(X)
        assert seen == list(TENSORS)


def test_a_pinned_layer_runs_where_it_is_told(backend):
    others = [name for name in ("CpuAcc", "CpuRef") if name != backend.backend]
    model = ulna.load(dense(), backends=[*others, backend.backend], pin={"relu": backend.backend})
    assert [layer.backends for layer in model.placement] == [(others[0],), (others[0],), (backend.backend,)]
    assert f"pinned to {backend.backend}" in model.placement[2].reason
    with model.profile() as profile:
        assert_close(model.run(X)["y"], dense_of(X))
    assert {event.backend for event in profile.events if "relu" in event.layers} == {backend.backend}


def test_a_pin_reaches_into_a_loop():
    model = ulna.load(counter(), pin={"loop/add0": "CpuRef"})
    assert {layer.name: layer.backends for layer in model.placement}["loop/add0"] == ("CpuRef",)
    assert model.run(3)["total"] == 3


def test_a_pin_that_cannot_hold_is_refused():
    net = Net()
    content = net.build(y=net.Unique(net.input("x", [500]), name="sort"))
    with pytest.raises(ulna.UnsupportedError, match="CpuAcc: it has no kernel for this, CpuRef: the layer is pinned"):
        ulna.load(content, pin={"sort": "CpuAcc"})


def test_layers_that_are_computed_as_one_cannot_be_pinned_apart():
    x = tflite.random_feed(np.random.default_rng(0), (3, 8), np.int8)
    content = tflite.Model(tflite.op("HARD_SWISH", tflite.op("ELU", x, name="first"), name="second")).content
    pin = {"first": "CpuAcc", "second": "CpuRef"}
    with pytest.raises(ulna.Error, match="ELU 'first', HARD_SWISH 'second' are computed as one"):
        ulna.load(content, pin=pin)
    assert [layer.backends for layer in ulna.load(content, pin={"second": "CpuRef"}).placement] == [("CpuRef",)] * 2


def test_a_layer_that_would_be_folded_away_can_be_kept_and_pinned():
    net = Net()
    product = net.Conv(net.input("x", [1, 2, 4, 4]), floats(3, 2, 1, 1), name="conv")
    content, pin = net.build(y=net.Mul(product, floats(3, 1, 1), name="scale")), {"scale": "CpuRef"}
    assert ulna.load(content, pin=pin).placement[1].reason == "folded away"
    assert ulna.load(content, pin=pin, outputs=["y", "conv:0"]).placement[1].backends == ("CpuRef",)


def test_the_drawing_has_a_colour_for_each_backend():
    dot = ulna.load(dense(), pin={"relu": "CpuRef"}).to_dot()
    nodes = re.findall(r'label="\w+ on (\w+)\\n(.*?)", fillcolor="(.*?)"', dot)
    assert [node[:2] for node in nodes if "relu" in node[1] or "dense" in node[1]] == [
        ("CpuAcc", "MatMul dense"),
        ("CpuRef", "Relu relu"),
    ]
    assert len({colour for *_, colour in nodes}) == len({(name, colour) for name, _, colour in nodes}) == 2
    assert dot.count('[label="float32[?, 8]"]') == 3


def test_names_stay_text_in_the_drawing():
    net = Net()
    dot = ulna.load(net.build(y=net.Neg(net.input("x", [1]), name='\\"]; evil [\n&lt;'))).to_dot()
    assert "evil" in dot
    assert "evil" not in re.sub(r'"(\\.|[^"\\\n])*"', "", dot)


def test_the_body_of_a_loop_is_drawn():
    assert re.search(r"subgraph cluster\d+ {[^}]*Add loop/add0", ulna.load(counter()).to_dot())


def test_the_environment_chooses_the_default_backends(monkeypatch):
    monkeypatch.setenv("ULNA_BACKENDS", "CpuRef, CpuAcc")
    assert ulna.load(dense()).placement[0].backends == ("CpuRef",)
    assert ulna.load(dense(), backends=["CpuAcc"]).placement[0].backends == ("CpuAcc",)
