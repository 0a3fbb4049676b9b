import tracemalloc

import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, assert_close, floats

X, WEIGHTS = floats(2, 16), floats(16, 16)


def test_a_load_does_not_hold_the_weights_twice(tmp_path):
    net, path, layers = Net(), tmp_path / "model.onnx", [floats(1024, 1024, seed=seed) for seed in range(16)]
    y = net.input("x", [1, 1024])
    for weights in layers:
        y = net.Tanh(net.MatMul(y, weights))
    path.write_bytes(net.build(y=y))
    tracemalloc.start()
    try:
        ulna.load(path, backends=["CpuAcc"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * sum(each.nbytes for each in layers)


def test_a_large_table_is_used_where_it_was_read(tmp_path):
    net, path, table = Net(), tmp_path / "model.onnx", floats(8192, 1024)
    path.write_bytes(net.build(y=net.Gather(table, net.input("at", [2], np.int64))))
    tracemalloc.start()
    try:
        model = ulna.load(path, backends=["CpuAcc"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.75 * table.nbytes
    np.testing.assert_array_equal(model.run(np.array([0, 8191]))["y"], table[[0, 8191]])


OTHER_READERS = {
    "a later kernel": (lambda net, y, w: net.Add(net.MatMul(net.Transpose(y), y), w), lambda y: y.T @ y + WEIGHTS),
    "a later partition": (lambda net, y, w: net.MatMul(net.Neg(y, name="between"), w), lambda y: -y @ WEIGHTS),
    "an output": (lambda net, y, w: net.Identity(w), lambda y: WEIGHTS),
}


@pytest.mark.parametrize(("reader", "expected"), OTHER_READERS.values(), ids=OTHER_READERS)
def test_packed_weights_are_kept_for_their_other_readers(reader, expected):
    net = Net()
    weights = net.constant(WEIGHTS)
    y = net.MatMul(net.input("x", X.shape), weights)
    content = net.build(y=y, z=reader(net, y, weights))
    pin = {each.name: "CpuRef" for each in net.nodes if each.name == "between"}
    model = ulna.load(content, backends=["CpuAcc", "CpuRef"], pin=pin)
    assert_close(model.run(X)["z"], expected(X.astype(np.float64) @ WEIGHTS).astype(np.float32))
