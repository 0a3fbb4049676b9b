import numpy as np
import pytest
from onnx import numpy_helper

import ulna
from tests.support.onnx import Constant, Net, assert_agrees, floats, one_node
from tests.support.onnx_cases import case, cases


@cases(
    {
        "tensor": case("Constant", value=numpy_helper.from_array(floats(2, 3))),
        "float": case("Constant", value_float=1.5),
        "floats": case("Constant", value_floats=[1.5, 2.0]),
        "integer": case("Constant", value_int=2**40),
        "integers": case("Constant", value_ints=[1, -2]),
        "zeros": case("ConstantOfShape", Constant([2, 3])),
        "a scalar": case("ConstantOfShape", Constant(np.zeros(0, np.int64))),
        "filled at run time": case("ConstantOfShape", np.array([3, 5]), value=numpy_helper.from_array(np.int32([7]))),
        "shape": case("Shape", floats(2, 3, 4), dynamic=True),
        "shape of a scalar": case("Shape", floats()),
        "part of a shape": case("Shape", floats(2, 3, 4), start=-10, end=-1, dynamic=True),
        "size": case("Size", floats(2, 3, 4), dynamic=True),
    }
)
def test_agrees_with_onnxruntime(target, row):
    row.assert_agrees(target)


def test_sizes_take_part_in_arithmetic_on_data(target):
    net = Net()
    x = net.input("x", [None, None])
    scaled = net.Div(x, net.Sqrt(net.Cast(net.Gather(net.Shape(x), 1), to=1)))
    model = net.build(y=net.Add(scaled, net.ConstantOfShape(net.Shape(x))))
    assert_agrees(target, model, {"x": floats(2, 9)}, {"x": floats(1, 20)})


def test_ranges_at_run_time(target):
    net = Net()
    integers = [net.input(name, [], np.int32) for name in ("start", "limit", "delta")]
    reals = [net.Mul(net.Cast(each, to=1), 0.25) for each in integers]
    model = net.build(integers=net.Range(*integers), reals=net.Range(*reals))
    bounds = [(3, 9, 3), (10, 3, -2), (0, 70, 1), (5, 5, 1), (5, 0, 2), (-7, 8, 4)]
    assert_agrees(
        target,
        model,
        *({name: np.array(n, np.int32) for name, n in zip(integers, each, strict=True)} for each in bounds),
    )


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_range_that_never_ends_is_an_error(dtype):
    model = ulna.load(one_node("Range", Constant(dtype(0)), Constant(dtype(5)), np.zeros((), dtype)))
    with pytest.raises(ulna.InputError, match="range"):
        model.run(dtype(0))


def test_tensors_that_follow_the_size_of_an_input(target):
    net = Net()
    x = net.input("x", [None, None], np.int64)
    length = net.Gather(net.Shape(x), 1)
    model = net.build(
        positions=net.Range(0, length, 1),
        tenths=net.Range(0.0, 0.3, 0.1),
        eye=net.EyeLike(x),
        above=net.EyeLike(x, k=2, dtype=1),
        hot=net.OneHot(x, 5, np.float32([-1, 2])),
        hot_first=net.OneHot(x, length, np.array([0, 7]), axis=0),
        hann=net.HannWindow(length),
        hamming=net.HammingWindow(length, periodic=0),
        blackman=net.BlackmanWindow(length),
    )
    assert_agrees(target, model, *({"x": np.resize([0, 4, -1, 5, -6, 2, -5], shape)} for shape in [(3, 19), (4, 2)]))
