"""A batch is split only where its items cannot meet, and gives the same answers either way."""

import numpy as np
import pytest

import ulna
from tests.support.gpu_templates import gpu_with, load_on
from tests.support.onnx import Net, assert_close, floats
from tests.support.onnx_cases import cases
from ulna.backends.cpu_ref import CpuRef
from ulna.backends.gpu_acc import batches
from ulna.backends.gpu_acc.batches import batched_nodes, divided
from ulna.backends.gpu_acc.execution.memory import GpuMemory
from ulna.compiler.assignment import Assignment
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile
from ulna.ir.dims import Sizes
from ulna.runtime.model import time_steps

X = floats(4, 4, 4)


def partition_of(layer, batch):
    net = Net()
    content = net.build(y=layer(net, net.input("x", [batch, 4, 4])))
    ((_, part),) = Assignment(optimize(ModelFile(content).read()), [CpuRef()]).partitions()
    return part


def evaluated(part, x):
    y = np.empty(part.outputs[0].shape, np.float32)
    CpuRef().link(CpuRef().compile(part)).execute(Sizes({}), [x], [y])
    return y


@cases(
    {
        "bias": lambda net, x: net.Add(x, floats(4, 4)),
        "weights on the right": lambda net, x: net.MatMul(x, floats(4, 3)),
        "weights on the left": lambda net, x: net.MatMul(floats(3, 4), x),
        "product of items": lambda net, x: net.MatMul(x, net.Transpose(x, perm=[0, 2, 1])),
        "convolution": lambda net, x: net.Conv(x, floats(2, 4, 3)),
        "pool": lambda net, x: net.MaxPool(x, kernel_shape=[2]),
        "more rows": lambda net, x: net.Softmax(net.Reshape(x, [-1, 2])),
        "running total": lambda net, x: net.CumSum(x, 1),
        "slice": lambda net, x: net.Slice(x, [1], [3], [2]),
        "pad": lambda net, x: net.Pad(x, [0, 1, 0, 0, 0, 2]),
        "join": lambda net, x: net.Concat(x, net.Neg(x), axis=1),
        "stretch": lambda net, x: net.Expand(net.ReduceSum(x, [1]), [1, 3, 1]),
    }
)
def test_items_that_stay_apart_can_be_computed_apart(row):
    dynamic, whole = partition_of(row, "batch"), partition_of(row, 4)
    assert batched_nodes(dynamic, dynamic.inputs[0].shape[0])
    half = divided(whole, batched_nodes(whole, 4), 2)
    assert_close(np.concatenate([evaluated(half, x) for x in np.split(X, 2)]), evaluated(whole, X))


@cases(
    {
        "a bias for each item": (4, lambda net, x: net.Add(x, floats(4, 1, 1))),
        "weights for each item": (4, lambda net, x: net.MatMul(x, floats(4, 4, 4))),
        "the batch as weights": (4, lambda net, x: net.MatMul(floats(4, 4), net.Flatten(x))),
        "the batch as filters": (4, lambda net, x: net.Conv(x, x)),
        "softmax over items": (4, lambda net, x: net.Softmax(x, axis=0)),
        "running total": (4, lambda net, x: net.CumSum(x, 0)),
        "transpose": (4, lambda net, x: net.Transpose(x, perm=[1, 0, 2])),
        "fewer rows": (4, lambda net, x: net.Softmax(net.Reshape(x, [1, -1]))),
        "reversal": (4, lambda net, x: net.Slice(x, [-1], [-9], [0], [-1])),
        "pad": (4, lambda net, x: net.Pad(x, [4, 0, 0, 0, 0, 0])),
        "join": (4, lambda net, x: net.Concat(x, net.Neg(x), axis=0)),
        "join with a constant": (4, lambda net, x: net.Concat(x, floats(4, 1, 4), axis=1)),
        "gather": (4, lambda net, x: net.Gather(x, [3, 0, 2, 1])),
        "the batch's size as data": ("n", lambda net, x: net.Mul(x, net.Cast(net.Shape(x, end=1), to=1))),
        "the batch's size as a bound": ("n", lambda net, x: net.Slice(x, [0], net.Shape(x, end=1), [1])),
    }
)
def test_items_that_might_meet_are_not_split(row):
    batch, layer = row
    part = partition_of(layer, batch)
    assert batched_nodes(part, part.inputs[0].shape[0]) is None


def network(batch):
    net = Net()
    y = net.Add(net.MatMul(net.input("x", [batch, 8]), floats(8, 6)), net.input("bias", [1, 6]))
    return net.build(y=net.Reshape(y, [-1, 3]))


@pytest.fixture
def rows_run(gpu, monkeypatch):
    monkeypatch.setattr(batches, "_LEAST_BYTES", 100)
    rows, execute = [], GpuMemory.execute

    def record(self, sizes, inputs, outputs, meanwhile=None):
        rows.append(len(outputs[0]) // 2)
        execute(self, sizes, inputs, outputs, meanwhile)

    monkeypatch.setattr(GpuMemory, "execute", record)
    return rows


@cases(
    {
        "fixed": (6, False, [6], [3, 3]),
        "odd": (5, False, [5], [5]),
        "dynamic": ("n", False, [7, 3, 0, 4], [3, 4, 3, 0, 2, 2]),
        "shared memory": ("n", True, [6], [6]),
    }
)
def test_a_large_batch_runs_in_sub_batches(row, rows_run):
    batch, is_shared, row_counts, expected = row
    model = load_on(network(batch), gpu_with(shares_host_memory=is_shared), is_stored=True)
    reference = ulna.load(network(batch), backends=["CpuRef"])
    for rows in row_counts:
        feeds = {"x": floats(rows, 8), "bias": floats(1, 6)}
        assert_close(model.run(feeds)["y"], reference.run(feeds)["y"])
    assert rows_run == expected
    assert max(each.operations for each in time_steps(model, feeds)) == 2 * rows * 8 * 6
