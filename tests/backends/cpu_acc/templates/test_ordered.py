import numpy as np
import pytest

import ulna
from tests.support.gpu_templates import load_on
from tests.support.onnx import Net, assert_same_bits, feeds_for, floats, integers, one_node
from ulna.backends.cpu_acc import CpuAcc


def assert_cpu_ref_s_bits(isa, content, *runs):
    model, reference = load_on(content, CpuAcc(3, isa)), ulna.load(content, backends=["CpuRef"])
    for feeds in runs:
        assert_same_bits(model.run(feeds)["y0"], reference.run(feeds)["y0"])


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_a_running_total_takes_its_terms_in_order_along_any_axis(isa, dtype, axis):
    shapes = [(3, 64, 37), (70, 2, 9), (2, 65, 3), (1, 1, 1), (2, 0, 5), (5, 60, 64)]
    arrays = [integers(dtype, *shape) if dtype == np.int32 else floats(*shape, dtype=dtype) for shape in shapes]
    if dtype == np.float64:  # CpuRef sums more than 64 of them in a wider type
        arrays = [x[:64, :64] for x in arrays]
    arrays[0][0, 0, 0] = -0.0
    assert_cpu_ref_s_bits(isa, one_node("CumSum", arrays[0], axis, dynamic=True), *map(feeds_for, arrays))
    for x in arrays[:3]:
        assert_cpu_ref_s_bits(isa, one_node("CumSum", x, axis, reverse=1), feeds_for(x))


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max"])
@pytest.mark.parametrize("count", [20, 90])
def test_each_element_of_a_ragged_row_is_updated_once_for_each_repeat_of_its_index(isa, reduction, count):
    picks = np.random.default_rng(0).integers(-6, 6, (count, 1))
    runs = [{"x": floats(6, columns), "updates": floats(count, columns, seed=1)} for columns in (45, 1, 3, 32, 67)]
    for columns, own in [(45, runs[:1]), ("columns", runs)]:
        net = Net()
        x, updates = net.input("x", [6, columns]), net.input("updates", [count, columns])
        assert_cpu_ref_s_bits(isa, net.build(y0=net.ScatterND(x, picks, updates, reduction=reduction)), *own)
