"""What `precision="float16"` stores as halves, and what it must not."""

import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, assert_same_bits, floats, run_onnxruntime
from tests.support.onnx_cases import cases
from ulna.backends.cpu_ref import CpuRef
from ulna.compiler.assignment import Assignment
from ulna.compiler.fusion import fuse
from ulna.compiler.fusion.mixed_precision import in_mixed_precision
from ulna.compiler.pipeline import optimize
from ulna.importers.model_file import ModelFile

X, WEIGHTS = floats(6, 32), floats(32, 32, seed=1) / 6


def model_with(middle, weights=WEIGHTS):
    net = Net()
    return net.build(y=net.MatMul(middle(net, net.MatMul(net.input("x", X.shape), weights)), WEIGHTS.T))


def kernels_of(content):
    ((_, part),) = Assignment(optimize(ModelFile(content).read()), [CpuRef()]).partitions()
    return in_mixed_precision(fuse(part.inputs, part.nodes, part.outputs)).kernels


MIDDLES = {
    "activation": (lambda net, x: net.Relu(x), [16, 32]),
    "softmax": (lambda net, x: net.Softmax(x), [32, 16, 32]),
    "masked softmax": (lambda net, x: net.Softmax(net.Add(x, np.full(32, -1e30, np.float32))), [32, 16, 32]),
    "mask from a product": (
        lambda net, x: net.Softmax(net.Add(net.Add(x, -1e30), net.MatMul("x", WEIGHTS.T))),
        [32, 32, 16, 32],
    ),
    "norm": (lambda net, x: net.LayerNormalization(net.Mul(x, 1e6), floats(32)), [32, 16, 32]),
    "largest": (lambda net, x: net.ReduceMax(x, [0]), [16, 16, 32]),
    "sum": (lambda net, x: net.ReduceSum(net.Mul(x, 1e6), [0]), [32, 32, 32]),
    "sum that a row shares": (lambda net, x: net.Add(x, net.ReduceSum(net.Mul(x, 1e6), [1])), [32, 32, 32]),
    "log softmax": (lambda net, x: net.LogSoftmax(x), [32, 16, 32]),
    "running total": (lambda net, x: net.CumSum(x, 0), [16, 32, 32]),
}


@cases(MIDDLES)
def test_only_what_cannot_grow_large_is_stored_as_halves(row):
    middle, bits = row
    assert [8 * each.target.buffer.dtype.itemsize for each in kernels_of(model_with(middle))] == bits


@cases(MIDDLES)
def test_answers_are_as_close_as_halves_allow(gpu, row):
    content = model_with(row[0])
    found, expected = gpu.load(content, precision="float16").run(X)["y"], run_onnxruntime(content, {"x": X})["y"]
    assert found.dtype == np.float32
    assert 0 < np.linalg.norm(found - expected) < 2e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("scale", [1e6, 1e-5, np.nan])
def test_weights_beyond_the_range_of_halves_stay_whole(scale):
    first, second = kernels_of(model_with(lambda net, x: x, WEIGHTS * scale))
    assert (first.product.right.buffer.dtype, second.product.right.buffer.dtype) == (np.float32, np.float16)


def test_a_sum_beyond_the_range_of_halves_is_kept(gpu):
    net, identity = Net(), np.eye(32, dtype=np.float32)
    y = net.MatMul(net.Relu(net.input("x", [1, 112, 112, 32])), identity)
    total = net.MatMul(net.ReduceSum(y, [1, 2]), identity)
    model = gpu.load(net.build(y=net.Div(total, float(112 * 112))), precision="float16")
    np.testing.assert_allclose(model.run(np.full((1, 112, 112, 32), 6, np.float32))["y"], 6, rtol=1e-6)


@pytest.mark.parametrize("backend", ["CpuAcc", "CpuRef"])
def test_the_cpu_stays_in_float32(backend):
    content = model_with(lambda net, x: net.Relu(x))
    assert_same_bits(
        *(ulna.load(content, backends=[backend], precision=each).run(X)["y"] for each in ("float16", "float32"))
    )


@pytest.mark.parametrize("precision", ["half", "float8", 16, None, np.float16])
def test_another_precision_is_refused(precision):
    with pytest.raises(ulna.Error, match="precision must be one of 'float32', 'float16', 'bfloat16'"):
        ulna.load(model_with(lambda net, x: x), precision=precision)
