"""CpuRef's executables are plain data, and what changes from run to run belongs to their workloads."""

import gc
import weakref

import numpy as np

import ulna
from tests.support.onnx import Net, floats
from ulna.backend import Partition
from ulna.backends.cpu_ref import CpuRef
from ulna.compiled.serialization import deserialize, serialize
from ulna.ir import ops
from ulna.ir.dims import Sizes
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import FLOAT32
from ulna.ir.types import TensorType
from ulna.runtime.model import time_steps


def node(op, *inputs):
    return Node(op, inputs, op.infer(*(each.type for each in inputs)))


def stored(executable):
    return deserialize(memoryview(b"".join(serialize(executable))))


def test_an_executable_keeps_no_weight_of_another_partition():
    weights = floats(4, 4)
    product = node(ops.MatMul(), node(ops.Input(TensorType(FLOAT32, (1, 4)))), node(ops.Const(weights)))
    real = node(ops.Host("real", TensorType(FLOAT32, (1, 4))), product)
    executable, reference = CpuRef().compile(Partition((product,), (real,), (real,))), weakref.ref(weights)
    del weights, product, real
    gc.collect()
    assert reference() is None
    result = np.zeros((1, 4), FLOAT32)
    CpuRef().link(stored(executable)).execute(Sizes({}), [np.array([[1, 4, 2, 3]], FLOAT32)], [result])
    assert result.tolist() == [[1, 4, 2, 3]]


def test_a_step_names_its_host_operator():
    net = Net()
    model = ulna.load(net.build(y=net.RandomNormalLike(net.input("x", [3]))), backends=["CpuRef"])
    assert "Host(philox) uint32[1, 4]" in [str(each.step.kernel) for each in time_steps(model, floats(3))]
