import numpy as np
import pytest

import ulna
from tests.support.onnx import (
    Constant,
    Net,
    assert_agrees,
    assert_same_bits,
    feeds_for,
    floats,
    one_node,
    run_onnxruntime,
)
from tests.support.onnx_cases import case, cases

X = floats(2, 3, 5)


@cases(
    {
        "reshape copies a 0 and solves a -1": case("Reshape", X, Constant([0, -1, 3]), dynamic=True),
        "reshape to a scalar": case("Reshape", floats(1, 1), Constant(np.zeros(0, np.int64))),
        "reshape with a true 0": case("Reshape", floats(0, 3), Constant([3, 0]), allowzero=1),
        "flatten": case("Flatten", X, dynamic=True),
        "flatten at the front": case("Flatten", X, axis=0),
        "flatten at the end": case("Flatten", X, axis=3),
        "flatten from the end": case("Flatten", X, axis=-1),
        "squeeze all": case("Squeeze", floats(1, 3, 1)),
        "squeeze all dynamic sizes": case("Squeeze", floats(1, 3, 1), dynamic=True),
        "squeeze by attribute": case("Squeeze", floats(1, 3, 1), axes=[-1], opset=11),
        "squeeze by input": case("Squeeze", floats(1, 3, 1), Constant([0]), dynamic=True),
        "unsqueeze by attribute": case("Unsqueeze", X, axes=[4, 0], opset=11),
        "unsqueeze by input": case("Unsqueeze", X, Constant([-1, 1])),
        "transpose reverses": case("Transpose", X),
        "transpose": case("Transpose", floats(3, 17, 2, 19), perm=[2, 3, 0, 1], dynamic=True),
        "expand both ways": case("Expand", floats(3, 1), Constant([2, 1, 4])),
        "expand a dynamic 1": case("Expand", floats(3, 1), Constant([3, 4]), dynamic=True),
        "concat": case("Concat", X, floats(2, 0, 5), Constant(floats(2, 1, 5)), X, axis=-2),
        "concat of dynamic sizes": case("Concat", X, floats(2, 3, 18), axis=2, dynamic=True),
        "split evenly": case("Split", floats(6, 2), outputs=3, opset=13, dynamic=True),
        "split by attribute": case("Split", X, outputs=2, split=[1, 4], axis=-1, opset=11),
        "split by input": case("Split", X, Constant([2, 0, 1]), outputs=3, axis=1),
        "split at run time": case("Split", X, np.array([2, 3]), outputs=2, axis=2),
        "split with a short last part": case("Split", X, outputs=3, num_outputs=3, axis=2, dynamic=True),
        "pad by attributes": case("Pad", X, pads=[0, 1, 2, 1, 0, 3], value=1.5, opset=10),
        "pad crops": case("Pad", X, Constant([0, -1, 2, 1, 0, -3]), dynamic=True),
        "pad some axes": case("Pad", X, Constant([1, 2, 3, 4]), Constant(7.0), Constant([-1, 0])),
        "pad at run time": case("Pad", X, np.array([0, -1, 2, 1, 0, 3]), np.array(2, np.float32)),
    }
)
def test_agrees_with_onnxruntime(target, row):
    row.assert_agrees(target)


@pytest.mark.parametrize(
    ("op", "x", "shapes"),
    [
        ("Reshape", X, [[5, 3, 2], [0, -1, 1], [-1, 0, 0], [1, 1, 30]]),
        ("Expand", floats(3, 1), [[2, 3, 4], [1, 3, 1], [2, 1, 4], [0, 3, 2]]),
    ],
)
def test_shapes_given_at_run_time(target, op, x, shapes):
    model = one_node(op, x, np.array(shapes[0]))
    assert_agrees(target, model, *({"x0": x, "x1": np.array(shape)} for shape in shapes))


@pytest.mark.parametrize("shape", [[4, -1], [-1, -1], [-2, -15], [7, 7]])
def test_a_bad_shape_at_run_time_is_an_input_error(shape):
    model = ulna.load(one_node("Reshape", X, np.array(shape)), backends=["CpuRef"])
    with pytest.raises(ulna.InputError, match="Reshape"):
        model.run({"x0": X, "x1": shape})


def test_heads_are_split_and_joined_for_any_batch_and_length(target):
    net = Net()
    x = net.input("x", ["batch", "length", 12])
    batch, length = (net.Unsqueeze(net.Gather(net.Shape(x), axis), [0]) for axis in (0, 1))
    heads = net.Transpose(net.Reshape(x, net.Concat(batch, length, [3, -1], axis=0)), perm=[0, 2, 1, 3])
    model = net.build(y=net.Reshape(heads, net.Concat(net.Mul(batch, [3]), [-1], axis=0)))
    assert_agrees(target, model, *({"x": floats(*sizes, 12)} for sizes in [(1, 1), (2, 7), (3, 2)]))


@cases(
    {
        "first": [(0, 0), (2, 4), (1, 4)],
        "last": [(2, 4), (1, 4), (0, 9)],
        "all but one": [(0, 1), (3, 4), (0, 0)],
        "all": [(0, 3), (0, 4), (0, 0)],
        "none": [(1, 2), (2, 2), (3, 2)],
    }
)
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_part_of_no_length_is_joined_whatever_its_other_sizes(target, row, is_dynamic):
    parts = [floats(*shape) for shape in row]
    model = target.load(case("Concat", *parts, axis=0, dynamic=is_dynamic).model)
    feeds = feeds_for(*parts)
    assert_same_bits(
        model.run(feeds)["y0"], run_onnxruntime(case("Concat", *parts, axis=0, dynamic=True).model, feeds)["y0"]
    )


@pytest.mark.parametrize("shape", [(1, 3), (3, 0)])
def test_a_part_with_a_length_must_fit_the_others(shape):
    parts = floats(2, 4), floats(*shape)
    with pytest.raises(ulna.InputError, match=f"have sizes 4 and {shape[1]} on axis 1"):
        ulna.load(case("Concat", *parts, axis=0, dynamic=True).model).run(feeds_for(*parts))
