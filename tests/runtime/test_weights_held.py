"""A load that compiles leaves one copy of the weights, with no help from the cycle collector."""

import gc
import tracemalloc

import numpy as np
import pytest

import ulna
from tests.fuzz.corpus import corpus
from tests.support import tflite
from tests.support.onnx import Net, floats
from tests.support.onnx_cases import cases
from tests.support.sampling import IS_FULL
from ulna.compiler.fusion.kernels import Buffer
from ulna.ir.graph import Node

WEIGHTS = floats(1024, 1024)


def onnx_product(tail=lambda net, y: y):
    net = Net()
    return net.build(y=tail(net, net.MatMul(net.input("x", [4, 1024]), WEIGHTS)))


MODELS = {
    "ONNX": onnx_product,
    "a branch for each axis": lambda: onnx_product(lambda net, y: net.CumSum(y, net.input("axis", [], np.int64))),
    "TFLite": lambda: (
        tflite.Model(tflite.op("FULLY_CONNECTED", tflite.feed(floats(4, 1024)), tflite.constant(WEIGHTS), None)).content
    ),
}


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


@cases(MODELS)
def test_the_weights_are_held_once(backend, row, tmp_path, without_collector):
    path = tmp_path / "model"
    path.write_bytes(row())
    backend.load(path)  # so that the modules that it imports are not counted
    for source in (path, path.read_bytes()):
        tracemalloc.start()
        try:
            with backend.load(source):
                copies = tracemalloc.get_traced_memory()[0] / WEIGHTS.nbytes
        finally:
            tracemalloc.stop()
        assert copies < (0.2 if backend.backend == "GpuAcc" else 1.2)


def test_the_heap_is_trimmed_once_the_other_copies_are_free(monkeypatch):
    content, copies = onnx_product(), []
    ulna.load(content)
    monkeypatch.setattr(
        "ulna.native.heap.trim", lambda: copies.append(tracemalloc.get_traced_memory()[0] / WEIGHTS.nbytes)
    )
    tracemalloc.start()
    try:
        ulna.load(content)
    finally:
        tracemalloc.stop()
    assert copies == [pytest.approx(1, abs=0.2)]


@pytest.mark.skipif(not IS_FULL, reason="compiles every operator; run make test-full")
def test_no_operator_leaves_its_graph_to_the_collector(without_collector):
    left = []
    for operator, samples in (each for operators in corpus().values() for each in operators.items()):
        gc.collect(0)
        try:
            ulna.load(samples[0].content)
        except ulna.Error:
            continue
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect(0)
        gc.set_debug(0)
        left += [operator] * any(isinstance(each, Node | Buffer) for each in gc.garbage)
        gc.garbage.clear()
    assert not left
