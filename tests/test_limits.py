import pickle

import numpy as np
import pytest
from onnx import helper

import ulna
from tests.support.onnx import Net, body, floats
from tests.support.runtime import counter, dense, dense_of


def spread(*shape):
    """One number to a tensor of this shape. With none, the shape is an input."""
    net = Net()
    sizes = list(shape) if shape else net.input("shape", [2], np.int64)
    return net.build(y=net.Expand(net.input("x", [1]), sizes))


def doubling_functions(depth):
    """Each function calls the one before it twice."""
    opsets, functions, op = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)], [], "Identity"
    for level in range(depth):
        calls = [helper.make_node(op, [a], [b], domain="own" if level else "") for a, b in ("xt", "ty")]
        op = f"Twice{level}"
        functions.append(helper.make_function("own", op, ["x"], ["y"], calls, opsets))
    net = Net()
    model = net.proto(y=net.node(op, net.input("x", [1]), domain="own"))
    model.functions.extend(functions)
    return model.SerializeToString()


def nested_loops():
    def inner(net, _, holds, total):
        return [net.Identity(holds), net.Add(total, 1)]

    def outer(net, _, holds, total):
        inputs = {"j": (np.int64, []), "inner_holds": (bool, []), "inner_total": (np.int64, [])}
        return [net.Identity(holds), net.Loop("rounds", True, total, body=body("inner", inputs, inner))]

    net, inputs = Net(), {"i": (np.int64, []), "holds": (bool, []), "total": (np.int64, [])}
    return net.build(y=net.Loop(net.input("rounds", [], np.int64), True, 0, body=body("outer", inputs, outer)))


@pytest.mark.parametrize(
    ("content", "limit", "low", "enough"),
    [
        (spread(*[1] * 40), "rank", 32, 40),
        (doubling_functions(4), "nesting", 3, 4),
        (doubling_functions(8), "nodes", 300, 1000),
        (spread(500, 500), "memory_bytes", 999_999, 3_000_000),
    ],
    ids=["rank", "nesting", "nodes", "memory_bytes"],
)
def test_a_limit_refuses_a_load_until_it_is_raised(backend, content, limit, low, enough):
    with pytest.raises(ulna.UnsupportedError, match=rf"the limit is {low:,} \({limit}, in ulna.Limits"):
        backend.load(content, limits=ulna.Limits(**{limit: low}))
    assert (backend.load(content, limits=ulna.Limits(**{limit: enough})).run(np.float32([7]))["y"] == 7).all()


def test_the_default_limits_refuse_what_no_machine_has(backend):
    with pytest.raises(ulna.UnsupportedError, match=r"more than 1,099,511,627,776 elements"):
        backend.load(spread(2**32, 2**32))
    with pytest.raises(ulna.UnsupportedError, match=r"33 axes"):
        backend.load(spread(*[1] * 33))
    with pytest.raises(ulna.UnsupportedError):
        backend.load(spread(2**20, 2**20))


@pytest.mark.parametrize("shape", [(2**20, 2**20), (2**32, 2**32), (2**40, 2**40)])
def test_sizes_from_data_are_refused_by_the_run_and_the_model_stays_usable(backend, shape):
    model, x = backend.load(spread()), np.float32([7])
    with pytest.raises(ulna.InputError, match="bytes of memory, and the limit is"):
        model.run({"x": x, "shape": np.int64(shape)})
    assert model.run({"x": x, "shape": np.int64([1, 2])})["y"].tolist() == [[7, 7]]


@pytest.mark.parametrize("side", [2**31, 2**32, 2**39])
def test_a_tensor_that_is_never_stored_cannot_overflow_an_address(backend, side):
    net = Net()
    wide = net.Expand(net.input("x", [3]), net.input("shape", [3], np.int64))
    model = backend.load(net.build(y=net.Gather(net.Reshape(wide, [-1]), net.input("at", [1], np.int64))))
    with pytest.raises((ulna.InputError, ulna.DeviceError)):
        model.run({"x": floats(3), "shape": np.int64([side, side, 3]), "at": np.int64([-1])})


def test_arithmetic_is_limited_for_each_shape(backend):
    model, x = backend.load(dense(), limits=ulna.Limits(operations=10_000)), floats(100, 16)
    np.testing.assert_allclose(model.run(x[:10])["y"], dense_of(x[:10]), atol=1e-5)
    with pytest.raises(ulna.InputError, match=r"for these inputs, a run takes [\d,]+ operations"):
        model.run(x)


def test_an_endless_loop_ends_and_each_run_counts_afresh():
    model = ulna.load(counter(), limits=ulna.Limits(loop_rounds=50))
    with pytest.raises(ulna.InputError, match="round 51, and the limit is 50"):
        model.run(np.int64(-1))
    assert [model.run(np.int64(50))["total"] for _ in range(2)] == [50, 50]


def test_inner_loops_count_towards_the_outer_one():
    model = ulna.load(nested_loops(), limits=ulna.Limits(loop_rounds=30))
    assert model.run(np.int64(5))["y"] == 25
    with pytest.raises(ulna.InputError, match="loop_rounds"):
        model.run(np.int64(6))


def test_what_a_loop_stacks_counts_as_memory():
    net = Net()
    stacking = body("loop", {"i": (np.int64, []), "holds": (bool, [])}, lambda net, _, go: [net.Not(go), net.Neg("x")])
    net.input("x", [1000])
    content = net.build(y=net.Loop(net.input("rounds", [], np.int64), None, body=stacking))
    model = ulna.load(content, limits=ulna.Limits(memory_bytes=100_000))
    assert model.run({"x": floats(1000), "rounds": 10})["y"].shape == (10, 1000)
    with pytest.raises(ulna.InputError, match="a loop's stacks"):
        model.run({"x": floats(1000), "rounds": 20})


def test_a_constant_that_is_doubled_again_and_again_is_not_folded_without_end():
    net = Net()
    x = net.constant(floats(64))
    for _ in range(33):
        x = net.Concat(x, net.Neg(x), axis=0)
    with pytest.raises(ulna.UnsupportedError, match="memory_bytes"):
        ulna.load(net.build(y=x), backends=["CpuRef"])


def test_the_environment_gives_the_default(monkeypatch):
    monkeypatch.setenv("ULNA_LIMITS", "rank=8, memory_bytes=1e5")
    with pytest.raises(ulna.UnsupportedError, match="the limit is 100,000"):
        ulna.load(spread(500, 500))
    assert ulna.load(spread(500, 500), limits=ulna.Limits()).outputs[0].shape == (500, 500)


@pytest.mark.parametrize(
    "text", ["ranks=3", "rank", "rank=many", "rank=0", "rank=65", "nodes=1.5", "nodes=nan", "nodes=inf"]
)
def test_a_bad_setting_is_named(monkeypatch, text):
    monkeypatch.setenv("ULNA_LIMITS", text)
    with pytest.raises(ulna.Error, match=text.partition("=")[0]):
        ulna.load(dense())


@pytest.mark.parametrize("make", [lambda: ulna.Limits(rank=True), lambda: ulna.Limits(nodes=None), lambda: {"rank": 3}])
def test_bad_limits_are_refused(make):
    with pytest.raises(ulna.Error, match="must be"):
        ulna.load(dense(), limits=make())


def test_neither_a_pickle_nor_the_cache_loses_the_limits(monkeypatch):
    monkeypatch.setattr("ulna.runtime.store._SMALLEST_BYTES", 0)
    assert ulna.load(counter()).run(np.int64(9))["total"] == 9
    first, second = (ulna.load(counter(), limits=ulna.Limits(loop_rounds=5)) for _ in range(2))
    for model in (first, second, pickle.loads(pickle.dumps(first))):
        with pytest.raises(ulna.InputError, match="loop_rounds"):
            model.run(np.int64(9))
