import numpy as np
from onnx import numpy_helper

from tests.support.onnx import Constant, Net, assert_agrees, floats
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
