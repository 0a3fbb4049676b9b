"""Runs whose ranks differ from those that the model was loaded with."""

import logging
import os
import pickle
import threading
import tracemalloc

import numpy as np
import onnx
import pytest

import ulna
from tests.support.model_cache import cache_models
from tests.support.onnx import Net, assert_agrees, assert_close, body, floats
from tests.support.onnx_cases import cases
from ulna.backend import SharesWeights

X = floats(3, 4)
MASKS = np.array([[1, 0, 1], [0, 1, 0], [0, 0, 0], [1, 0, 0], [1, 1, 1]], bool)


@pytest.fixture
def compiles(caplog):
    """Gives how many variants have been compiled."""
    caplog.set_level(logging.INFO, "ulna")
    return lambda: sum("loading a variant" in message for message in caplog.messages)


def squeezed(net, x):
    return net.Squeeze(x)


def guarded(net, x):
    """As exporters write `x.squeeze(0)`."""
    name = f"guard{len(net.nodes)}"
    squeezes, leaves = body(f"{name}a", {}, lambda net: [net.Squeeze(x, [0])]), body(f"{name}b", {}, lambda _: [x])
    return net.If(net.Equal(net.Shape(x, end=1), [1]), then_branch=squeezes, else_branch=leaves)


@cases({"squeeze": squeezed, "guard": guarded})
def test_data_may_decide_a_rank(backend, compiles, row):
    net = Net()
    model = net.build(y=net.Neg(row(net, net.Compress(net.input("x", X.shape), net.input("keep", [3], bool), axis=0))))
    assert_agrees(backend, model, *({"x": X, "keep": keep} for keep in MASKS))
    assert compiles() == 1


def test_each_choice_of_ranks_is_compiled_once_for_all_sizes(compiles):
    net = Net()
    model = ulna.load(net.build(y=net.Neg(net.Squeeze(net.input("x", [None] * 3)))))
    for shape, count in [
        ((2, 3, 4), 0),
        ((1, 1, 4), 1),
        ((5, 6, 7), 1),
        ((1, 1, 9), 1),
        ((2, 1, 4), 2),
        ((1, 1, 2), 2),
    ]:
        assert_close(model.run(floats(*shape))["y"], -floats(*shape).squeeze())
        assert compiles() == count


def test_a_size_that_is_always_1_needs_no_variant(compiles):
    net = Net()
    model = ulna.load(net.build(y=net.Squeeze(net.Slice(net.input("x", [None, 4]), [-1], [2**63 - 1]))))
    assert_close(model.run(X)["y"], X[-1])
    assert compiles() == 0


def test_ranks_that_can_only_change_together(backend):
    net = Net()
    keep = net.input("keep", [3], bool)
    boxes, scores = (net.Squeeze(net.Compress(net.input(name, X.shape), keep, axis=0)) for name in "ab")
    model = net.build(y=net.Concat(boxes, scores, axis=-1))
    assert_agrees(backend, model, *({"a": X, "b": -X, "keep": keep} for keep in MASKS))


def test_a_model_that_has_a_meaning_only_if_a_dynamic_size_is_1():
    net = Net()
    model = ulna.load(net.build(y=net.Concat(net.Squeeze(net.input("x", [None, 4])), floats(2), axis=0)))
    assert_close(model.run(X[:1])["y"], np.concatenate([X[0], floats(2)]))
    with pytest.raises(ulna.InputError, match=r"cannot take inputs of shapes \[\[3, 4\]\].*one type and rank"):
        model.run(X)


def test_what_a_guessed_branch_assumes_is_not_asked_of_the_other(backend):
    net = Net()
    net.input("x", [None, 4])
    row, rows = body("then", {}, lambda net: [net.Squeeze("x", [0])]), body("else", {}, lambda net: ["x"])
    model = net.build(y=net.If(net.input("flag", [], bool), then_branch=row, else_branch=rows))
    runs = [(X, False), (X[:1], True), (X, False), (X[:1], False)]
    assert_agrees(backend, model, *({"x": x, "flag": np.array(flag)} for x, flag in runs))
    with pytest.raises(ulna.InputError, match="an axis of size 3 cannot be squeezed"):
        backend.load(model).run({"x": X, "flag": True})


def test_a_guess_in_a_branch_may_be_why_later_sizes_do_not_fit(backend):
    net = Net()
    net.input("x", [None, None])
    plain = body("then", {}, lambda net: [net.Squeeze("x")])
    negated = body("else", {}, lambda net: [net.Neg(net.Squeeze("x"))])
    chosen = net.If(net.input("flag", [], bool), then_branch=plain, else_branch=negated)
    model = net.build(y=net.MatMul(chosen, net.input("weights", [None, 2])))
    runs = ({"x": x, "flag": np.array(True), "weights": floats(n, 2)} for x, n in [(X[:, :1], 3), (X, 4), (X[:1], 4)])
    assert_agrees(backend, model, *runs)


def test_a_rank_in_a_loop_must_be_the_same_in_every_round():
    def step(net, number, holds):
        return [holds, net.ReduceSum(net.Squeeze(net.Compress("x", net.Gather("keep", number), axis=0)), keepdims=0)]

    net = Net()
    net.input("x", X.shape), net.input("keep", [2, 3], bool)
    ports = {"number": (np.int64, []), "holds": (bool, [])}
    model = ulna.load(net.build(y=net.Loop(2, True, body=body("step", ports, step))))
    for keep in (MASKS[[0, 4]], MASKS[[1, 3]]):
        assert_close(model.run({"x": X, "keep": keep})["y"], keep @ X.sum(1))
    with pytest.raises(ulna.InputError, match="a rank changes from one round of a loop to another"):
        model.run({"x": X, "keep": MASKS[:2]})


def projection(weights, shape):
    net = Net()
    return net.proto(y=net.MatMul(net.Squeeze(net.input("x", shape)), weights))


@pytest.mark.parametrize("shape", [[None, 1024], None], ids=["a guess", "no declared rank"])
@pytest.mark.parametrize("is_external", [False, True])
def test_a_loaded_model_does_not_need_its_files(tmp_path, shape, is_external):
    weights, x = floats(1024, 300), floats(2, 1024)
    onnx.save(projection(weights, shape), tmp_path / "net.onnx", save_as_external_data=is_external)
    model = ulna.load(tmp_path / "net.onnx")
    for path in tmp_path.iterdir():
        path.write_bytes(b"another release")
    assert_close(model.run(x)["y"], x @ weights)
    for path in tmp_path.iterdir():
        path.unlink()
    assert_close(model.run(x[:1])["y"], x[0] @ weights)
    assert_close(pickle.loads(pickle.dumps(model)).run(x)["y"], x @ weights)


def test_a_model_from_a_pipe_has_variants_too(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    content = projection(floats(4, 2), [None, 4]).SerializeToString()
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[content], daemon=True).start()
    assert_close(ulna.load(tmp_path / "pipe").run(X[:1])["y"], X[0] @ floats(4, 2))


@pytest.mark.parametrize("is_warm", [False, True])
def test_variants_hold_the_weights_once(backend, tmp_path, monkeypatch, is_warm):
    weights, path = floats(1024, 1024), tmp_path / "net.onnx"
    onnx.save(projection(weights, [None, None, 1024]), path)
    if is_warm:
        cache_models(monkeypatch)
        backend.load(path).run(floats(2, 1, 1024))
    model = backend.load(path)
    tracemalloc.start()
    try:
        for shape in [(2, 3, 1024), (2, 1, 1024), (1, 1, 1024), (1, 3, 1024), (2, 3, 1024)]:
            assert_close(model.run(floats(*shape))["y"], floats(*shape).squeeze() @ weights)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < weights.nbytes / 2
    workloads = [each for entry in model._variants._entries for each in entry.linked.executor.workloads()]
    assert len(workloads) == 4 and all(isinstance(each, SharesWeights) for each in workloads)
    assert len({key for each in workloads for key in each.weights()}) == len(workloads[0].weights())


def test_only_so_many_variants_are_kept(monkeypatch, compiles):
    monkeypatch.setattr("ulna.runtime.variants._MOST_VARIANTS", 3)
    net = Net()
    model = ulna.load(net.build(y=net.Neg(net.input("x", None))), backends=["CpuRef"])
    for rank, count in [(0, 1), (1, 2), (2, 3), (3, 4), (0, 4), (2, 4), (1, 5)]:
        assert model.run(floats(*[2] * rank))["y"].ndim == rank
        assert compiles() == count
