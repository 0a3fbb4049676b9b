import numpy as np
import pytest
from onnx import TensorProto

import ulna
from tests.support.gpu_templates import gpu_with, load_on
from tests.support.onnx import Net, assert_close, floats, one_node, run_onnxruntime
from ulna.backends.cpu_acc import CpuAcc
from ulna.backends.gpu_acc.opencl import programs
from ulna.backends.gpu_acc.templates import loops
from ulna.runtime.model import time_steps

X = floats(64, 256)


def dense(net, x, name):
    return net.MatMul(x, floats(256, 256, seed=len(net.nodes)) / 16, name=name)


def in_doubles(net, x):
    return net.Cast(net.Sin(net.Cast(x, to=TensorProto.DOUBLE), name=f"sine{len(net.nodes)}"), to=TensorProto.FLOAT)


def placed(content, *backends):
    """Each named layer's backends and reason, and the backends in the order that they run."""
    model = load_on(content, *backends)
    assert_close(model.run(X)["y"], run_onnxruntime(content, {"x": X})["y"], 1e-4)
    order = [each.backend for each in time_steps(model, X)]
    turns = [backend for backend, before in zip(order, [None, *order], strict=False) if backend != before]
    return {layer.name: (*layer.backends, layer.reason) for layer in model.placement}, turns


@pytest.fixture
def single_precision(gpu):
    return gpu_with(extensions=frozenset())


def test_what_the_gpu_refuses_runs_on_the_next_backend_with_the_fewest_copies(single_precision):
    net = Net()
    x = net.input("x", X.shape)
    branches = [dense(net, in_doubles(net, dense(net, x, f"first{i}")), f"second{i}") for i in range(2)]
    layers, turns = placed(net.build(y=net.Add(*branches)), single_precision, CpuAcc(1))
    assert turns == ["GpuAcc", "CpuAcc", "GpuAcc"]
    assert layers["first0"] == layers["second1"] == ("GpuAcc", "first choice")
    assert layers["sine2"][0] == "CpuAcc"
    assert layers["sine2"][1].endswith("has no float64")


def test_an_island_too_small_for_its_copies_stays_on_the_cpu(single_precision):
    net = Net()
    y = net.Relu(in_doubles(net, dense(net, net.input("x", X.shape), "dense")), name="island")
    layers, turns = placed(net.build(y=in_doubles(net, y)), single_precision, CpuAcc(1))
    assert turns == ["GpuAcc", "CpuAcc"]
    assert layers["island"] == ("CpuAcc", "GpuAcc: too little work lies together here to pay for the copies")


def test_a_whole_model_is_no_island(gpu):
    assert ulna.load(one_node("Floor", X[0]), backends=["GpuAcc", "CpuAcc"]).placement[0].backends == ("GpuAcc",)


def test_doubles_move_on_a_device_that_cannot_compute_with_them(single_precision):
    x = X.astype(np.float64) / 3
    np.testing.assert_array_equal(load_on(one_node("Transpose", x), single_precision).run(x)["y0"], x.T)


@pytest.fixture(params=[1, 10**9], ids=["a program for each kernel", "one program"])
def broken_softmax(gpu, monkeypatch, request):
    monkeypatch.setattr(programs, "_program_characters", lambda device: request.param)
    generate = loops.Loops.routines

    def spoiled(*arguments):
        (routine,) = generate(*arguments)
        if str(routine.step.kernel).startswith("reduce"):
            routine.code.do("no_such_function();")
        return [routine]

    monkeypatch.setattr(loops.Loops, "routines", spoiled)
    net = Net()
    return net.build(y=dense(net, net.Softmax(dense(net, net.input("x", X.shape), "first"), name="softmax"), "second"))


def test_a_layer_whose_kernel_fails_to_build_runs_on_the_next_backend(broken_softmax):
    layers, turns = placed(broken_softmax, gpu_with(), CpuAcc(1))
    assert turns == ["GpuAcc", "CpuAcc", "GpuAcc"]
    assert layers["softmax"][0] == "CpuAcc"
    assert layers["softmax"][1].startswith("GpuAcc: a kernel failed to build: ")


def test_with_no_next_backend_a_failed_build_names_its_layer(broken_softmax):
    with pytest.raises(ulna.UnsupportedError, match=r"Softmax \('softmax'\): GpuAcc: a kernel failed to build"):
        ulna.load(broken_softmax, backends=["GpuAcc"])
