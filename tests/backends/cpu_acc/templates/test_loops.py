import numpy as np
import pytest

from tests.support.cpu import kernels_that_agree
from tests.support.onnx import Net, feeds_for, floats, integers, one_node


@pytest.mark.parametrize("channels", [2, 3, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.bool_])
def test_planes_are_woven_into_pixels(isa, dtype, channels):
    net = Net()
    model = net.build(y=net.Transpose(net.input("x", [2, channels, "length"], dtype), perm=[0, 2, 1]))
    runs = [{"x": integers(np.uint8, 2, channels, length).astype(dtype)} for length in (1, 7, 16, 67, 4001)]
    assert kernels_that_agree(isa, model, *runs)


def test_pixels_meet_a_constant_for_each_channel(isa):
    net = Net()
    model = net.build(y=net.Sub(net.Cast(net.input("x", [9, 11, 3], np.uint8), to=1), floats(3)))
    assert kernels_that_agree(isa, model, {"x": integers(np.uint8, 9, 11, 3)})


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("shape", [(3, 1), (5, 2), (40, 37), (2, 3, 400)])
def test_a_softmax_keeps_its_powers_for_each_row(isa, shape, dynamic):
    x = floats(*shape) * 5
    assert kernels_that_agree(isa, one_node("Softmax", x, dynamic=dynamic), feeds_for(x))


@pytest.mark.parametrize("length", [10, 30])
def test_a_sum_of_another_length_does_not_read_the_kept_powers(isa, length):
    net = Net()
    x = net.input("x", [5, 40])
    row, other = (net.Exp(net.Slice(x, [0], [stop], [1])) for stop in (20, length))
    again = net.Exp(net.Slice(x, [0], [20], [1]))
    model = net.build(y=net.Div(net.Div(again, net.ReduceSum(row, [1])), net.ReduceSum(other, [1])))
    assert kernels_that_agree(isa, model, {"x": floats(5, 40)}) == "reduce float32[5, 20]"


@pytest.mark.parametrize("stride", [1, 2])
def test_a_depthwise_row_of_any_width_ends_inside_its_last_tile(isa, stride):
    net = Net()
    x = net.input("x", [1, 20, 3, "width"])
    model = net.build(y=net.Conv(x, floats(20, 1, 3, 3), group=20, pads=[1] * 4, strides=[stride] * 2))
    runs = [{"x": floats(1, 20, 3, width)} for width in range(1, 20)]
    assert "depthwise" in kernels_that_agree(isa, model, *runs)


@pytest.mark.parametrize("channels", [12, 24, 100])
@pytest.mark.parametrize(("op", "dtype"), [("ReduceMean", np.float32), ("ReduceMax", np.int8)])
def test_a_long_fold_goes_down_any_number_of_columns(isa, op, dtype, channels):
    net = Net()
    model = net.build(y=getattr(net, op)(net.input("x", [2, "length", channels], dtype), [1]))
    runs = [{"x": integers(np.int8, 2, length, channels).astype(dtype)} for length in (1, 300)]
    assert kernels_that_agree(isa, model, *runs).startswith("reduce")


def test_narrow_parts_of_a_concatenation_are_written_band_by_band(isa):
    net = Net()
    x, z = net.input("x", [1, "height", 6, 24]), net.input("z", [1, "rows", 3, 5])
    doubled = net.Resize(z, None, np.float32([1, 2, 2, 1]), mode="nearest")
    model = net.build(y=net.Concat(x, doubled, net.Relu(x), axis=3))
    runs = [{"x": floats(1, 2 * rows, 6, 24), "z": floats(1, rows, 3, 5)} for rows in (1, 0, 7, 333)]
    assert kernels_that_agree(isa, model, *runs).count(" + ") == 2


@pytest.mark.parametrize("length", [9, 21, 33, 75])
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_the_best_of_a_ragged_row_is_found_at_every_place(isa, op, length):
    x = floats(length, length) + np.eye(length, dtype=np.float32) * (9 if op == "ArgMax" else -9)
    assert kernels_that_agree(isa, one_node(op, x, axis=1), feeds_for(x))
