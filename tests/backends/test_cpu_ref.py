"""CpuRef's executables are plain data, and what changes from run to run belongs to their workloads."""

import gc
import weakref

import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, floats
from ulna.backend import Partition
from ulna.backends.cpu_ref import CpuRef
from ulna.compiled.serialization import deserialize, serialize
from ulna.ir import ops
from ulna.ir.dims import Sizes
from ulna.ir.graph import Node
from ulna.ir.reference import host
from ulna.ir.scalar.dtypes import FLOAT32, INT64, UINT32
from ulna.ir.types import TensorType
from ulna.runtime.model import time_steps

DRAWS = {
    "random_normal": (TensorType(FLOAT32, (8,)), [[8]]),
    "random_uniform": (TensorType(FLOAT32, (8,)), [[8]]),
    "random_bits": (TensorType(UINT32, (2, 4)), [2, 2]),
}


def node(op, *inputs):
    return Node(op, inputs, op.infer(*(each.type for each in inputs)))


def stored(executable):
    return deserialize(memoryview(b"".join(serialize(executable))))


def drawing(name, seed, change=lambda op: op):
    type_, sizes = DRAWS[name]
    constants = [node(ops.Const(np.array(each, INT64))) for each in sizes]
    draw = node(change(ops.Host(name, type_, {"seed": seed})), *constants)
    return CpuRef().compile(Partition((), (*constants, draw), (draw,)))


def two_draws(name, executable):
    type_, memory = DRAWS[name][0], CpuRef().link(executable).new_memory()
    results = np.zeros((2, *type_.shape), type_.dtype)
    for result in results:
        memory.execute(Sizes({}), [], [result])
    return [each.tobytes() for each in results]


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("seed", [0, 7])
def test_a_seeded_series_starts_anew_in_each_workload(name, seed):
    executable = drawing(name, seed)
    first, second = two_draws(name, executable)
    assert first != second
    assert two_draws(name, executable) == two_draws(name, stored(executable)) == [first, second]


@pytest.mark.parametrize("name", DRAWS)
def test_unseeded_draws_never_repeat(name):
    executable = drawing(name, None)
    assert len({*two_draws(name, stored(executable)), *two_draws(name, stored(executable))}) == 4


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("seed", [None, 7])
def test_a_fixed_draw_always_repeats(name, seed):
    executable = drawing(name, seed, host.with_fixed_draw)
    assert len({*two_draws(name, executable), *two_draws(name, executable)}) == 1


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
    assert "Host(random_normal) float32[3]" in [str(each.step.kernel) for each in time_steps(model, floats(3))]
