import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ulna
from tests.support.model_cache import cache_models
from tests.support.onnx import Net, body, floats
from tests.support.runtime import counter, dense, dense_of
from ulna.limits import _machine_memory


def spread(*shape):
    """One number to a tensor of this shape. With none, the shape is an input."""
    net = Net()
    sizes = list(shape) if shape else net.input("shape", [2], np.int64)
    return net.build(y=net.Expand(net.input("x", [1]), sizes))


def doubling_functions(depth, weights=None):
    """Each function calls the one before it twice."""
    opsets, functions, op = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)], [], "Identity"
    for level in range(depth):
        calls = [helper.make_node(op, [a], [b], domain="own" if level else "") for a, b in ("xt", "ty")]
        if weights is not None and not level:
            calls.append(helper.make_node("Constant", [], ["weights"], value=numpy_helper.from_array(weights)))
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


def repeated(rounds, initial, step):
    """A model whose loop carries one tensor. `initial` makes it from the input `x`."""
    net, inputs = Net(), {"i": (np.int64, []), "holds": (bool, []), "carried": (np.float32, None)}
    inside = body("loop", inputs, lambda net, _, holds, carried: [holds, step(net, carried)])
    return net.build(y=net.Loop(rounds, True, initial(net, net.input("x", [1])), body=inside))


def unrolled(step):
    """A loop that carries a sequence goes through its rounds on import."""
    net, inputs = Net(), {"i": (np.int64, []), "holds": (bool, []), "items": (np.float32, list)}
    inside = body("loop", inputs, lambda net, _, holds, items: [holds, step(net, items)])
    return net.build(y=net.SequenceAt(net.Loop(50, True, net.SequenceConstruct(net.input("x", [1])), body=inside), 0))


@pytest.mark.parametrize(
    ("content", "limits", "message"),
    [
        (repeated(2**40, lambda net, x: x, lambda net, x: net.Neg(x)), {}, "would come to round 1,099,511,627,776"),
        (
            repeated(100, lambda net, x: net.Expand(x, [10, 10]), lambda net, x: net.MatMul(x, x)),
            {"operations": 20_000},
            "a loop has come to [0-9,]+ operations",
        ),
        (
            repeated(100, lambda net, x: x, lambda net, x: net.Concat(x, x, axis=0)),
            {"memory_bytes": 10**6},
            "bytes of memory",
        ),
    ],
    ids=["too many rounds", "too much arithmetic in all", "a tensor that grows"],
)
def test_a_loop_is_stopped(content, limits, message):
    with pytest.raises(ulna.InputError, match=message):
        ulna.load(content, limits=ulna.Limits(**limits)).run(np.float32([0]))


def test_memory_adds_up_over_sizes_that_depend_on_data():
    net, results = Net(), {}
    x, shape = net.input("x", [1]), net.input("shape", [1], np.int64)
    for number in range(10):
        results[f"y{number}"] = wide = net.Expand(x, shape)
        shape = net.Cast(net.ReduceSum(wide), to=TensorProto.INT64)
    model = ulna.load(net.build(**results), backends=["CpuRef"], limits=ulna.Limits(memory_bytes=200_000))
    assert model.run({"x": np.float32([1]), "shape": np.int64([1000])})["y9"].tolist() == [1] * 1000
    with pytest.raises(ulna.InputError, match="memory_bytes"):
        model.run({"x": np.float32([1]), "shape": np.int64([10_000])})


def test_a_broadcast_takes_no_memory():
    net = Net()
    content = net.build(y=net.Slice(net.Expand(net.input("x", [1]), [2**19, 2**19]), [0, 0], [1, 2]))
    for backend in ("CpuRef", "CpuAcc"):
        model = ulna.load(content, backends=[backend], limits=ulna.Limits(memory_bytes=10**6))
        assert model.run(np.float32([7]))["y"].tolist() == [[7, 7]]


def test_a_long_product_of_constants_is_left_to_the_run_and_its_limits():
    net = Net()
    square = net.Expand([1.0], [256, 256])
    for axis in (0, 1) * 3:
        square = net.Concat(square, square, axis=axis)
    with pytest.raises(ulna.UnsupportedError, match="operations"):
        ulna.load(net.build(y=net.MatMul(square, square)), backends=["CpuRef"], limits=ulna.Limits(operations=10**9))


def test_functions_that_double_at_each_level_are_refused_before_they_are_expanded():
    with pytest.raises(ulna.UnsupportedError, match="expands to 1,073,741,824 layers"):
        ulna.load(doubling_functions(30))


def shared_external_data(folder):
    net = Net()
    for number in range(50):
        tensor = TensorProto(name=f"w{number}", data_type=TensorProto.FLOAT, dims=[10_000], data_location="EXTERNAL")
        tensor.external_data.add(key="location", value="weights")
        net.constants.append(tensor)
    zero = net.ReduceMax(net.Sum(*(each.name for each in net.constants)))
    (folder / "weights").write_bytes(bytes(40_000))
    (folder / "net.onnx").write_bytes(net.build(y=net.Add(net.input("x", [1]), zero)))
    return folder / "net.onnx"


@pytest.mark.parametrize(
    "make",
    [
        lambda _: doubling_functions(6, floats(10_000)),
        lambda _: unrolled(lambda net, items: net.SequenceInsert(items, floats(10_000))),
        shared_external_data,
    ],
    ids=["a function", "an unrolled loop", "external data"],
)
def test_weights_that_are_read_again_and_again_count_as_memory(make, tmp_path):
    model = make(tmp_path)
    with pytest.raises(ulna.UnsupportedError, match="uses again"):
        ulna.load(model, backends=["CpuRef"], limits=ulna.Limits(memory_bytes=10**6))
    assert ulna.load(model, backends=["CpuRef"], limits=ulna.Limits(memory_bytes=10**7)).run(np.float32([7]))["y"] == 7


def test_a_layer_that_is_refused_in_every_round_is_listed_once():
    content = unrolled(lambda net, items: [net.Mystery("x", name="odd"), items][1])
    with pytest.raises(ulna.UnsupportedError, match=r"Mystery \('loop/odd'\)"):
        ulna.load(content)


@pytest.mark.parametrize("setting", ["strides", "dilations"])
def test_a_gpu_refuses_windows_whose_positions_need_more_than_32_bits(gpu, setting):
    net = Net()
    x = net.input("x", [1, 1, 2])
    content = net.build(y=net.Conv(x, np.float32([[[1, 1]]]), pads=[2**32, 0], **{setting: [2**32]}))
    with pytest.raises(ulna.UnsupportedError, match="it spans"):
        gpu.load(content)


def test_a_gpu_refuses_a_run_whose_padding_needs_more_than_32_bits(gpu):
    net = Net()
    front = net.Shape(net.input("empty", [None, 0]), end=1)
    padded = net.Pad(net.input("x", [1, 1, 1]), net.Concat([0, 0], front, [0] * 3, axis=0))
    model = gpu.load(net.build(y=net.Conv(padded, np.float32([[[2]]]), strides=[2**30])))
    assert model.run({"x": np.float32([[[3]]]), "empty": floats(0, 0)})["y"].tolist() == [[[6]]]
    with pytest.raises(ulna.DeviceError, match="a layer spans"):
        model.run({"x": np.float32([[[3]]]), "empty": np.zeros((2**32, 0), np.float32)})


def test_a_gpu_refuses_a_run_that_reduces_more_elements_than_32_bits_count(gpu):
    net = Net()
    model = gpu.load(net.build(y=net.ReduceMax(net.Expand(net.input("x", [1]), net.input("shape", [2], np.int64)))))
    assert model.run({"x": np.float32([7]), "shape": np.int64([2, 3])})["y"].tolist() == [[7]]
    with pytest.raises(ulna.DeviceError, match="a layer spans"):
        model.run({"x": np.float32([7]), "shape": np.int64([2**16, 2**16])})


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
    cache_models(monkeypatch)
    assert ulna.load(counter()).run(np.int64(9))["total"] == 9
    first, second = (ulna.load(counter(), limits=ulna.Limits(loop_rounds=5)) for _ in range(2))
    for model in (first, second, pickle.loads(pickle.dumps(first))):
        with pytest.raises(ulna.InputError, match="loop_rounds"):
            model.run(np.int64(9))


def test_a_control_group_lowers_the_default_for_memory(monkeypatch):
    monkeypatch.setattr("ulna.native.cgroups.memory_limit", lambda: 1_000_000)
    assert _machine_memory.__wrapped__() == 1_000_000
