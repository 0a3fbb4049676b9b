import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import ulna
from tests.support.onnx import Net, assert_close, floats
from tests.support.runtime import dense, dense_of

X = floats(2, 16)


def halver():
    net = Net()
    x = net.input("x", ["batch", "width"])
    return net.build(half=net.Mul(x, 0.5), same=net.Identity(x), total=net.ReduceSum(x, keepdims=0))


def test_plain_arrays_are_the_very_ones_that_the_workload_uses(monkeypatch):
    from ulna.backends.cpu_acc.execution.workload import CpuMemory

    seen, execute, mine = [], CpuMemory.execute, np.empty((2, 8), np.float32)
    monkeypatch.setattr(CpuMemory, "execute", lambda *arguments: seen.append(arguments[2:]) or execute(*arguments))
    ulna.load(dense()).run(X, out={"y": mine})
    (((x,), (y,)),) = seen
    assert x is X
    assert y is mine


@pytest.mark.parametrize(
    "view",
    [
        lambda memory: memory[3:19].reshape(2, 8),
        lambda memory: memory[:32:2].reshape(2, 8),
        lambda memory: memory[15::-1].reshape(2, 8),
        lambda memory: memory[40:56].reshape(8, 2).T,
        lambda memory: memory.view(np.uint8)[161:225].view(np.float32).reshape(2, 8),
    ],
    ids=["in the feed", "strided in the feed", "backwards", "transposed", "unaligned"],
)
def test_an_unsuitable_array_is_filled_by_a_copy(backend, view):
    memory = np.concatenate([X.ravel(), np.zeros(32, np.float32)])
    mine = view(memory)
    assert backend.load(dense()).run(memory[:32].reshape(2, 16), out={"y": mine})["y"] is mine
    assert_close(mine, dense_of(X))


@pytest.mark.parametrize("strides", [(0, 4), (16, 4), (32, 2)], ids=str)
def test_an_array_that_overlaps_itself_is_refused(strides):
    with pytest.raises(ulna.InputError, match="may share memory"):
        ulna.load(dense()).run(X, out={"y": as_strided(np.zeros(32, np.float32), (2, 8), strides)})


def test_a_result_on_the_device_feeds_the_same_model_and_another(backend):
    with backend.load(halver()) as model:
        y = X
        for _ in range(3):
            y = model.run(y, on_device=["half"])["half"]
    assert (type(y), y.shape, y.dtype) == (ulna.DeviceArray, X.shape, X.dtype)
    assert (y.opencl_device is not None) == (backend.backend == "GpuAcc")
    for other in (backend.load(dense()), ulna.load(dense(), backends=["CpuRef"])):
        assert_close(other.run(y)["y"], dense_of(X / 8))
    for copy in (y.numpy(), np.asarray(y), pickle.loads(pickle.dumps(y))):
        np.testing.assert_array_equal(copy, X / 8)
        copy[...] = 0


def test_outputs_may_go_three_ways_at_once(backend):
    model, mine = backend.load(halver()), np.empty((), np.float32)
    results = model.run(X, out={"total": mine}, on_device=["same"])
    assert [type(each) for each in results.values()] == [np.ndarray, ulna.DeviceArray, np.ndarray]
    again = model.stream().run(results["same"], out={"total": mine}, on_device=True)
    assert [type(each) for each in again.values()] == [ulna.DeviceArray, ulna.DeviceArray, np.ndarray]
    np.testing.assert_array_equal(again["same"], X)
    assert_close(mine, X.sum())


def test_a_device_array_is_checked_as_any_feed_is(backend):
    wide = backend.load(halver()).run(floats(2, 17), on_device=True)["half"]
    with pytest.raises(ulna.InputError, match=r"has shape \[2, 17\]"):
        backend.load(dense()).run(wide)
    net = Net()
    doubles = ulna.load(net.build(y=net.Neg(net.input("x", [2, 17], np.float64))))
    np.testing.assert_array_equal(doubles.run(wide)["y"], -wide.numpy())


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"on_device": "y"}, "list of output names"),
        ({"on_device": None}, "list of output names"),
        ({"on_device": ["z"]}, "no output 'z'"),
        ({"on_device": ["y"], "out": {"y": np.empty((2, 8), np.float32)}}, "cannot both"),
    ],
    ids=["a string", "none", "unknown", "both"],
)
def test_a_senseless_destination_is_refused(options, complaint):
    with pytest.raises(ulna.InputError, match=complaint):
        ulna.load(dense()).run(X, **options)
