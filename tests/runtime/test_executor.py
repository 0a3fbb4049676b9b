"""What a run does with its arrays and its sizes, on every backend."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, assert_agrees, assert_same_bits, floats
from tests.support.onnx_cases import cases
from ulna.runtime.executor import _Segment

X = floats(2, 3)
EXPECTED = {"flipped": -X[::-1], "twin": -X[::-1], "same": X, "fixed": np.float32([1, 2]), "shape": np.array([2, 3])}


def with_every_kind_of_output():
    net = Net()
    x = net.input("x", [None, 3])
    flipped = net.Neg(net.Slice(x, [-1], [-(2**63)], [0], [-1]))
    twin, same, fixed = (net.Identity(each) for each in (flipped, x, [1.0, 2.0]))
    return net.build(flipped=flipped, twin=twin, same=same, fixed=fixed, shape=net.Shape(x))


def assert_expected(results):
    assert list(results) == list(EXPECTED)
    for name, expected in EXPECTED.items():
        assert_same_bits(results[name], expected)


def test_results_are_new_arrays_and_feeds_are_unchanged(target):
    model, x = target.load(with_every_kind_of_output()), np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape)
    first = model.run(x)
    for array in first.values():
        array[...] = 99
    second, other = model.run(x), model.run(x + 1)
    assert_expected(second)
    assert_same_bits(x, X)
    arrays = [x, *first.values(), *second.values(), *other.values()]
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))


def test_out_takes_any_writable_array(target):
    model = target.load(with_every_kind_of_output())
    for make in (np.zeros_like, lambda each: np.zeros((*each.shape, 2), each.dtype)[..., 0]):
        for names in (list(EXPECTED), ["twin"], ["flipped"]):
            out = {name: make(EXPECTED[name]) for name in names}
            results = model.run(X, out=out)
            assert all(results[name] is out[name] for name in names)
            assert_expected(results)
    x = X.copy()
    assert_expected(model.run(x, out={"flipped": x}))


SPARE = np.zeros((3, 3), np.float32)


@cases(
    {
        "no dict": (SPARE, "must be a dict"),
        "name": ({"logits": SPARE}, "no output 'logits'"),
        "list": ({"same": X.tolist()}, "writable NumPy array"),
        "read-only": ({"same": np.broadcast_to(X, X.shape)}, "writable NumPy array"),
        "type": ({"same": np.zeros((2, 3))}, "is float64, but the model gives float32"),
        "shape": ({"flipped": SPARE}, r"has shape \[3, 3\], but the model gives \[2, 3\]"),
        "overlap": ({"flipped": SPARE[:2], "same": SPARE[1:]}, "overlaps"),
        "one array twice": (dict.fromkeys(["flipped", "same"], SPARE[:2]), "two outputs"),
    }
)
def test_a_wrong_out_is_an_input_error(row):
    with pytest.raises(ulna.InputError, match=row[1]):
        ulna.load(with_every_kind_of_output(), backends=["CpuRef"]).run(X, out=row[0])
    assert not SPARE.any()


def dynamic_sum():
    net = Net()
    return net.build(y=net.ReduceSum(net.Add(net.input("a", [None, None]), net.input("b", [None, None])), [1]))


def test_only_the_latest_128_shapes_stay_bound(monkeypatch):
    bound, measure = [], _Segment.measure
    monkeypatch.setattr(_Segment, "measure", lambda segment, values: bound.append(values) or measure(segment, values))
    model = ulna.load(dynamic_sum(), backends=["CpuRef"])

    def bindings_for(lengths):
        bound.clear()
        for length in lengths:
            model.run({"a": floats(2, length), "b": floats(2, length)})
        return len(bound)

    assert bindings_for(range(2, 131)) == 129
    assert bindings_for(range(3, 131)) == 0
    assert bindings_for([2]) == 1


def test_sizes_may_be_measured_from_results_in_turn(target):
    net = Net()
    x = net.input("x", [None])
    for _ in range(2):
        x = net.Neg(net.Slice(x, [0], net.Add(net.ArgMax(x), [1])))
    assert_agrees(target, net.build(y=x), *({"x": floats(length)} for length in (9, 40, 1, 9)))


def test_a_result_too_large_to_hold_is_an_input_error(target):
    net = Net()
    model = target.load(net.build(y=net.ConstantOfShape(net.input("shape", [2], np.int64))))
    with pytest.raises(ulna.InputError, match="memory"):
        model.run([2**40, 2**40])
    assert model.run([1, 2])["y"].tolist() == [[0, 0]]


def test_threads_may_run_one_model_at_once(target):
    net = Net()
    hidden = net.Relu(net.MatMul(net.input("x", [None, 64]), floats(64, 64)))
    model = target.load(net.build(y=net.MatMul(hidden, floats(64, 8))), threads=2)
    feeds = [floats(1 + 7 * (seed % 5), 64, seed=seed) for seed in range(40)]
    alone = [model.run(x)["y"] for x in feeds]
    with ThreadPoolExecutor(4) as pool:
        for results, expected in zip(pool.map(model.run, feeds), alone, strict=True):
            assert_same_bits(results["y"], expected)
