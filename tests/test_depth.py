"""Models deep or wide enough to reach the code that keeps load time linear."""

import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, assert_agrees, floats
from tests.support.targets import ALWAYS
from ulna.compiler.fusion.grouping import _MOST_LAYERS as MOST_FUSED
from ulna.compiler.passes.tables import _MOST_LAYERS as MOST_TABULATED

pytestmark = pytest.mark.parametrize("cpu", ALWAYS, ids=str)


@pytest.mark.filterwarnings("ignore:the compiled model cannot be cached")
def test_a_thousand_slices_of_a_dynamic_axis(cpu):
    net = Net()
    x = net.input("x", [None])
    for _ in range(1000):
        x = net.Slice(x, [1], [2**63 - 1])
    model = cpu.load(net.build(y=x))
    for length in (1003, 1000, 5):
        np.testing.assert_array_equal(model.run(floats(length))["y"], floats(length)[1000:])


def test_many_inputs_that_broadcast_together(cpu):
    net = Net()
    names = [net.input(f"x{number}", [None, 1]) for number in range(200)]
    total = names[-1]
    for name in reversed(names[:-1]):
        total = net.Add(name, total)
    model = cpu.load(net.build(y=total))
    feeds = {name: np.float32([[number], [1], [0]]) for number, name in enumerate(names)}
    assert model.run(feeds)["y"].tolist() == [[19_900], [200], [0]]
    assert model.run(feeds | {"x100": np.float32([[100]])})["y"].tolist() == [[19_900], [299], [100]]
    with pytest.raises(ulna.InputError):
        model.run(feeds | {"x100": floats(2, 1)})


def test_every_pair_from_many_parts_of_dynamic_size(cpu):
    net, feeds = Net(), {f"x{number}": floats(number % 3, 1, seed=number) for number in range(80)}
    joined = net.Concat(*(net.input(name, [None, 1]) for name in feeds), axis=0)
    assert_agrees(cpu, net.build(y=net.Sub(joined, net.Transpose(joined))), feeds)


@pytest.mark.parametrize("between", [1, 2 * MOST_TABULATED + 1], ids=["short links", "one long link"])
def test_a_chain_of_8_bit_activations_that_is_too_long_for_one_table(cpu, between):
    net, scale, zero = Net(), 2**-6, np.int8(0)
    x = net.input("x", [256], np.int8)
    for _ in range(MOST_TABULATED + 1 if between == 1 else 1):
        real = net.DequantizeLinear(x, scale, zero)
        for _ in range(between):
            real = net.Neg(real)
        x = net.QuantizeLinear(net.Add(real, 3 * scale), scale, zero)
    y = net.QuantizeLinear(net.Tanh(net.DequantizeLinear(x, scale, zero)), scale, zero)
    assert_agrees(cpu, net.build(y=y), {"x": np.arange(-128, 128, dtype=np.int8)})


def test_more_movement_than_one_kernel_takes(cpu):
    net = Net()
    x = net.input("x", [2, 3, 4])
    for _ in range(MOST_FUSED + 1):
        x = net.Slice(net.Transpose(x, perm=[1, 2, 0]), [-1], [-(2**63)], [0], [-1])
    assert_agrees(cpu, net.build(y=net.Neg(x)), {"x": floats(2, 3, 4)})
