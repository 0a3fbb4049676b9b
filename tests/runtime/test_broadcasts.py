"""A dynamic size that turns out to be 1 is broadcast by the kernels that the model was loaded with."""

import itertools

import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, assert_agrees, assert_close, body, floats, integers, one_node
from tests.support.onnx_cases import cases
from tests.support.tflite import feed, op
from tests.support.tflite_programs import Program
from ulna.runtime.loader import Loader


@pytest.fixture(autouse=True)
def compiles_once(monkeypatch):
    loaders, load = [], Loader.load
    monkeypatch.setattr(Loader, "load", lambda loader, *rest: loaders.append(loader) or load(loader, *rest))
    yield
    assert len(loaders) == len(set(loaders)) > 0


def with_ones(shape, axes=None):
    """Every shape that has 1 in place of some of these sizes."""
    return list(itertools.product(*({n, 1} if axes is None or i in axes else {n} for i, n in enumerate(shape))))


def pairs(left, right, make=floats):
    return ({"x0": make(*a), "x1": make(*b, seed=1)} for a in left for b in right)


def dynamic(operator, *operands, **options):
    return one_node(operator, *operands, dynamic=True, **options)


@pytest.mark.parametrize("shape", [(2, 3, 37), (0, 5, 3)])
def test_any_axis_of_either_operand(target, shape):
    x = floats(*shape)
    assert_agrees(target, dynamic("Sub", x, x), *pairs(with_ones(shape), with_ones(shape)))


def test_rows_that_are_narrower_than_a_vector(target):
    net = Net()
    model = net.build(y=net.Sub(net.input("x0", [None, 3]), net.input("x1", [None, 3])))
    assert_agrees(target, model, *pairs([(1, 3), (70, 3)], [(1, 3), (70, 3)]))


def test_three_operands_of_different_ranks(target):
    model = dynamic("Where", floats(3, 20) > 0, floats(20), floats(2, 3, 20))
    shapes = itertools.product(with_ones((3, 20)), with_ones((20,)), with_ones((2, 3, 20)))
    assert_agrees(target, model, *({"x0": floats(*a) > 0, "x1": floats(*b), "x2": floats(*c)} for a, b, c in shapes))


@cases({"MatMul": floats, "MatMulInteger": lambda *shape, seed=0: integers(np.uint8, *shape, seed=seed)})
def test_the_batch_axes_of_a_product(target, row):
    a, b = row(2, 3, 4, 5), row(2, 3, 5, 6)
    model = dynamic("MatMul" if a.dtype.kind == "f" else "MatMulInteger", a, b)
    assert_agrees(target, model, *pairs(with_ones(a.shape, (0, 1)), with_ones(b.shape, (0, 1)), row))


def test_the_labels_of_an_einsum(target):
    a, b = floats(2, 3, 5), floats(2, 5, 4)
    model = target.load(dynamic("Einsum", a, b, equation="bij,bjk->bik"))
    for feeds in pairs(with_ones(a.shape, (0, 2)), with_ones(b.shape, (0, 1))):
        assert_close(model.run(feeds)["y0"], np.einsum("bij,bjk->bik", *feeds.values()))


def test_a_slope_is_broadcast_but_cannot_enlarge_its_input(target):
    model = dynamic("PRelu", floats(2, 9), floats(2, 9))
    assert_agrees(target, model, *pairs([(2, 9)], with_ones((2, 9))))
    with pytest.raises(ulna.InputError, match="size 2 does not broadcast to 1"):
        target.load(model).run({"x0": floats(1, 9), "x1": floats(2, 9)})


def test_expanding_to_a_fed_shape(target):
    net = Net()
    model = net.build(y=net.Expand(net.input("x", [None, None]), net.input("shape", [3], np.int64)))
    runs = ({"x": floats(*a), "shape": np.array(b)} for a in with_ones((3, 4)) for b in with_ones((2, 3, 4)))
    assert_agrees(target, model, *runs)


def test_a_skip_connection_between_convolutions(target):
    net = Net()
    a, b = (net.Conv(net.input(name, [None, 4, None, None]), floats(8, 4, 1, 1)) for name in ("x0", "x1"))
    model = net.build(y=net.GlobalAveragePool(net.Conv(net.Relu(net.Add(a, b)), floats(2, 8, 1, 1))))
    shapes = with_ones((2, 4, 3, 5), (0, 2, 3))
    assert_agrees(target, model, *pairs(shapes, shapes))


def softmax_in_steps(net, x):
    powers = net.Exp(net.Sub(x, net.ReduceMax(x, [-1])))
    return net.Div(powers, net.ReduceSum(powers, [-1]))


SOFTMAXES = {"one layer": lambda net, x: net.Softmax(x), "in steps": softmax_in_steps}


def attention(softmax):
    net = Net()
    queries, keys, values = (net.input(name, [None, 2, None, 8]) for name in "qkv")
    scores = net.Mul(net.MatMul(queries, net.Transpose(keys, perm=[0, 1, 3, 2])), 0.3)
    return net.build(y=net.MatMul(softmax(net, net.Add(scores, net.input("mask", [None, 1, None, None]))), values))


@cases(SOFTMAXES)
def test_attention_and_its_mask(target, row):
    def runs():
        for (q, k, v, mask), (rows, keys) in itertools.product(with_ones([2] * 4), [(70, 70), (1, 70), (70, 1)]):
            own = {"q": floats(q, 2, rows, 8), "k": floats(k, 2, keys, 8, seed=1), "v": floats(v, 2, 70, 8, seed=2)}
            yield own | {"mask": floats(mask, 1, 70, 70)}
        yield {name: floats(2, 2, 70, 8) for name in "qkv"} | {"mask": floats(1, 1, 1, 1)}

    assert_agrees(target, attention(row), *runs())


@cases(SOFTMAXES)
def test_attention_stays_fused(row):
    model = ulna.load(attention(row), backends=["CpuAcc"])
    with model.profile() as profile:
        model.run({name: floats(2, 2, 70, 8) for name in "qkv"} | {"mask": floats(2, 1, 70, 70)})
    kinds = {event.kernel.split()[0] for event in profile.events}
    assert "attention" in kinds and "matmul" not in kinds


def test_sizes_that_come_from_data(target):
    net = Net()
    x = net.input("x", [3, 20])
    first, second = (net.Compress(x, net.input(name, [3], bool), axis=0) for name in "ab")
    masks = np.array([[1, 0, 1], [0, 1, 0], [0, 0, 0]], bool)
    runs = ({"x": floats(3, 20), "a": masks[a], "b": masks[b]} for a, b in [(0, 0), (0, 1), (1, 0), (1, 2), (2, 1)])
    assert_agrees(target, net.build(y=net.Sub(first, second)), *runs)


def test_no_layer_counts_on_a_size_from_data_before_it_is_checked(target):
    net = Net()
    kept = net.Compress(net.input("rows", [3, 4]), net.input("keep", [3], bool), axis=0)
    model = net.build(y=net.Concat(net.Add(net.input("x", [None, 4]), kept), floats(2**16, 1), axis=1))
    feeds = {"x": floats(2**16, 4), "rows": floats(3, 4), "keep": np.array([False, True, False])}
    assert_agrees(target, model, feeds)
    with pytest.raises(ulna.InputError, match="tensors to join have sizes"):
        target.load(model).run(feeds | {"x": floats(2, 4)})


def test_a_size_that_a_loop_carries(target):
    ports = {"number": (np.int64, []), "holds": (bool, []), "total": (np.float32, [None, 4])}
    step = body("step", ports, lambda net, number, holds, total: [holds, net.Add(total, net.Gather("x", number))])
    net = Net()
    net.input("x", [3, None, 4])
    model = net.build(y=net.Loop(3, True, net.input("start", [None, 4]), body=step))
    assert_agrees(target, model, *({"x": floats(3, a, 4), "start": floats(b, 4)} for a, b in with_ones((2, 2))))


def test_the_last_row_of_a_tensor(target):
    net = Net()
    x = net.input("x", [None, None, None])
    model = net.build(y=net.Div(x, net.Slice(x, [-1], [2**63 - 1], [1])))
    assert_agrees(target, model, *({"x": floats(2, rows, 7)} for rows in (5, 1, 0)))


def test_a_network(target):
    net = ulna.Network()
    net.output("y", net.subtract(net.input("x0", ["n", None]), net.input("x1", ["n", None])))
    model = target.load(net)
    assert model.outputs[0].shape == ("n", None)
    for feeds in pairs(with_ones((2, 9)), with_ones((2, 9))):
        assert_close(model.run(feeds)["y"], np.subtract(*feeds.values()))


def test_a_tflite_model(target):
    a, b = (feed(floats(2, 9), name=name, dynamic_axes=(0, 1)) for name in ("x0", "x1"))
    model = target.load(Program([a, b], [op("SUB", a, b, name="y")]).content)
    for feeds in pairs(with_ones((2, 9)), with_ones((2, 9))):
        assert_close(*model.run(feeds).values(), np.subtract(*feeds.values()))


@pytest.mark.parametrize("shape", [(4, 3), (1, 4), (0, 3)])
def test_sizes_that_do_not_broadcast_are_an_input_error(shape):
    model = ulna.load(dynamic("Add", floats(2, 3), floats(2, 3)), backends=["CpuRef"])
    with pytest.raises(ulna.InputError, match=r"Add 'add0': sizes \d and \d do not broadcast"):
        model.run({"x0": floats(2, 3), "x1": floats(*shape)})
