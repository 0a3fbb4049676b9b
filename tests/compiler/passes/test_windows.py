import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, assert_agrees, floats, integers, one_node
from ulna.runtime.model import time_steps

POOLS = {
    "planes": ((2, 3, 9, 40), {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [2, 2]}),
    "planes, no padding": ((1, 3, 6, 37), {"kernel_shape": [2, 2], "strides": [2, 2]}),
    "planes, a last part": ((1, 2, 7, 38), {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    "one axis": ((2, 3, 50), {"kernel_shape": [4], "pads": [3, 1], "dilations": [2]}),
    "three axes": ((1, 2, 4, 5, 20), {"kernel_shape": [2, 3, 3], "pads": [0, 1, 1, 1, 1, 2]}),
    "a large window": ((1, 10, 9, 11), {"kernel_shape": [7, 5], "pads": [3, 2, 1, 4]}),
}


def kernels(content, x):
    return [str(each.step.kernel) for each in time_steps(ulna.load(content, backends=["CpuAcc"]), x)]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", POOLS)
@pytest.mark.parametrize(("op", "dtype"), [("MaxPool", np.float32), ("MaxPool", np.int8), ("AveragePool", np.float32)])
def test_a_restated_pool_is_onnxruntime_s(target, op, dtype, name, dynamic):
    shape, settings = POOLS[name]
    x = floats(*shape) - 2 if dtype == np.float32 else integers(dtype, *shape)
    assert_agrees(target, one_node(op, x, dynamic=dynamic, **settings), {"x0": x})


def test_planes_are_pooled_without_a_transpose():
    shape, settings = POOLS["planes, no padding"]
    assert len(kernels(one_node("MaxPool", x := floats(*shape), **settings), x)) == 1


@pytest.mark.parametrize(("size", "passes"), [(3, 1), (5, 2)])
def test_only_a_large_window_takes_one_axis_at_a_time(size, passes):
    content = one_node("MaxPool", x := floats(1, 16, 9, 9), kernel_shape=[size] * 2, pads=[1] * 4)
    assert sum(name.startswith("reduce") for name in kernels(content, x)) == passes


@pytest.mark.parametrize(("depth", "outputs"), [(2, 1), (3, 2), (4, 4)])
def test_tiny_groups_become_depthwise_layers_that_keep_a_nan_to_its_group(target, depth, outputs):
    net, x = Net(), floats(2, 5 * depth, 7, 9)
    x[0, depth, 3, 3] = np.nan
    taps, bias = floats(5 * outputs, depth, 3, 3), floats(5 * outputs)
    content = net.build(y=net.Conv(net.input("x", x.shape), taps, bias, group=5, pads=[1] * 4, strides=[1, 2]))
    assert_agrees(target, content, {"x": x})
    assert sum("depthwise" in name for name in kernels(content, x)) == depth
