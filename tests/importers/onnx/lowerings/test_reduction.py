import numpy as np
import pytest

import ulna
from tests.support.onnx import Constant, Net, assert_agrees, floats, one_node
from tests.support.onnx_cases import case, cases

X = floats(3, 4, 19)
TIES = np.float32([[1, 5, 5, 0, 0], [2, 2, 2, 2, 2]])
KINDS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


@pytest.mark.parametrize(("opset", "axes", "keepdims"), [(11, [-1], 1), (13, None, 0), (18, [2, 0], 0)])
def test_every_kind_of_reduction(target, opset, axes, keepdims):
    net = Net(opset)
    x = net.input("x", [None, 4, None])
    operands, options = ([axes], {}) if opset >= 18 else ([], {"axes": axes})
    model = net.build(**{kind: net.node(f"Reduce{kind}", x, *operands, keepdims=keepdims, **options) for kind in KINDS})
    assert_agrees(target, model, *({"x": np.exp(floats(*shape) / 4)} for shape in [(3, 4, 19), (1, 4, 1)]))


@cases(
    {
        "sum takes its axes as an input early": case("ReduceSum", X, Constant([1]), opset=13),
        "no axes mean all": case("ReduceSum", X, np.zeros(0, np.int64)),
        "no axes mean none": case("ReduceSum", X, noop_with_empty_axes=1),
        "no axes still square": case("ReduceSumSquare", X, noop_with_empty_axes=1),
        "a sum of nothing": case("ReduceSum", floats(2, 0, 3), Constant([1])),
        "a maximum of nothing": case("ReduceMax", floats(2, 0, 3), Constant([1])),
        "a scalar": case("ReduceMax", floats()),
        "a mean of integers": case("ReduceMean", np.int32([[1, 2, 4], [-1, -2, -4]]), Constant([1])),
        "any": case("ReduceMax", X > 1.5, Constant([1])),
        "a mean of halves": case("ReduceMean", np.full((2, 20000), 6, np.float16), Constant([1])),
        "large powers": case("ReduceLogSumExp", X * 1000, Constant([2])),
        "arg-max": case("ArgMax", X),
        "arg-min of dynamic sizes": case("ArgMin", X, axis=-1, keepdims=0, dynamic=True),
        "the first of a tie": case("ArgMax", TIES, axis=1),
        "the last of a tie": case("ArgMin", TIES, axis=1, select_last_index=1),
    }
)
def test_agrees_with_onnxruntime(target, row):
    row.assert_agrees(target)


@pytest.mark.parametrize(("keepdims", "choices"), [(1, [[0], [-1], [1]]), (0, [[0, 1], [-1, 0], [1, 2]])])
def test_axes_given_at_run_time(target, keepdims, choices):
    net = Net()
    x, axes = net.input("x", [None, 4, None]), net.input("axes", [len(choices[0])], np.int64)
    kinds = ["L2", "LogSumExp", "Max", "Mean", "Sum"]
    outputs = {kind: net.node(f"Reduce{kind}", x, axes, keepdims=keepdims) for kind in kinds}
    if keepdims:
        outputs["centred"] = net.Sub(x, outputs["Mean"])
    runs = ({"x": each, "axes": np.array(choice)} for each in (X, floats(1, 4, 2)) for choice in choices)
    assert_agrees(target, net.build(**outputs), *runs)


@pytest.mark.parametrize(
    ("axes", "complaint"), [([0, 3], "out of range"), ([-4, 0], "out of range"), ([2, -1], "distinct")]
)
def test_bad_axes_at_run_time_are_an_error(axes, complaint):
    model = ulna.load(one_node("ReduceSum", X, np.array(axes), keepdims=0))
    with pytest.raises(ulna.InputError, match=complaint):
        model.run({"x0": X, "x1": axes})
