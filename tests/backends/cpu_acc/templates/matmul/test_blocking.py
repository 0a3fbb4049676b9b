"""How many threads share a product."""

import numpy as np
import pytest

from tests.support.gpu_templates import load_on
from tests.support.guards import guard_every_buffer
from tests.support.onnx import Net, floats
from ulna.backends.cpu_acc import CpuAcc
from ulna.backends.cpu_acc.execution.workload import CpuWorkload


def convolution(side, channels, columns, size):
    net = Net()
    x = net.Transpose(net.input("x", [1, side, side, channels]), perm=[0, 3, 1, 2])
    y = net.Conv(x, floats(columns, channels, size, size), pads=[size // 2] * 4)
    return net.build(y=net.Transpose(y, perm=[0, 2, 3, 1])), floats(1, side, side, channels)


@pytest.mark.parametrize(
    "sizes",
    [(7, 200, 150, 1), (14, 96, 70, 1), (23, 64, 9, 1), (2, 300, 400, 1), (14, 32, 72, 3), (7, 8, 100, 5)],
    ids=str,
)
def test_any_number_of_threads_gives_the_same_bits(sizes, monkeypatch):
    guard_every_buffer(monkeypatch.setattr)
    content, x = convolution(*sizes)
    alone = load_on(content, CpuAcc(1)).run(x)["y"]
    for threads in (2, 5, 8, 12, 16):
        np.testing.assert_array_equal(load_on(content, CpuAcc(threads)).run(x)["y"], alone)


@pytest.mark.parametrize("sizes", [(7, 1024, 64, 1), (14, 512, 48, 1), (14, 128, 128, 3)], ids=str)
def test_a_small_layer_has_work_for_every_thread(sizes, monkeypatch):
    layouts, layout = [], CpuWorkload.layout
    monkeypatch.setattr(CpuWorkload, "layout", lambda *given: layouts.append(layout(*given)) or layouts[-1])
    content, x = convolution(*sizes)
    load_on(content, CpuAcc(8)).run(x)
    assert layouts[-1].threads == 8
