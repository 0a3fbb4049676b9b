import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, assert_agrees, assert_close, floats, one_node, run_onnxruntime

X = floats(3, 5, 9)


def test_running_totals(target):
    net = Net()
    x, axis = net.input("x", [None, 5, None]), net.input("axis", [], np.int64)
    outputs = {f"y{i}": net.CumSum(x, i - 3, exclusive=i % 2, reverse=i // 2) for i in range(4)}
    model = net.build(**outputs, any_axis=net.CumSum(x, axis))
    assert_agrees(target, model, {"x": X, "axis": np.array(-1)}, {"x": floats(1, 5, 70), "axis": np.array(1)})


def test_scatters_take_duplicates_in_order(target):
    net, feeds = (
        Net(),
        {"x": X, "rows": np.array([[2, 1], [0, -1], [2, 1]]), "places": np.arange(24).reshape(2, 3, 4) % 7 // 2 - 2},
    )
    x, rows, places = (net.input(name, array.shape, array.dtype) for name, array in feeds.items())
    outputs = {}
    for kind in ("none", "add", "mul", "min", "max"):
        outputs[f"nd_{kind}"] = net.ScatterND(x, rows, floats(3, 9), reduction=kind)
        outputs[f"elements_{kind}"] = net.ScatterElements(x, places, floats(2, 3, 4), axis=1, reduction=kind)
    assert_agrees(target, net.build(**outputs), feeds)


def test_a_scatter_out_of_range_is_an_input_error(target):
    rows, updates = np.array([[1], [3]]), floats(2, 5, 9)
    model = target.load(one_node("ScatterND", X, rows, updates))
    with pytest.raises(ulna.InputError, match="index 3 is out of range"):
        model.run({"x0": X, "x1": rows, "x2": updates})
    np.testing.assert_array_equal(
        model.run({"x0": X, "x1": rows - 1, "x2": updates})["y0"], [updates[0], X[1], updates[1]]
    )


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_keeps_ties_in_order_and_only_it_leaves_the_accelerator(largest):
    net, x = Net(), np.rint(X)
    values, places = net.TopK(
        net.input("x", x.shape), net.input("k", [1], np.int64), axis=1, largest=largest, outputs=2
    )
    content = net.build(values=net.Neg(values), places=places)
    model = ulna.load(content)
    assert [set(layer.backends) for layer in model.placement] == [{"CpuRef", "CpuAcc"}, {"CpuAcc"}]
    for feeds in ({"x": x, "k": np.array([k])} for k in (1, 5, 2)):
        for found, expected in zip(model.run(feeds).values(), run_onnxruntime(content, feeds).values(), strict=True):
            assert_close(found, expected)
    with pytest.raises(ulna.UnsupportedError, match=r"TopK .*CpuAcc: it has no kernel"):
        ulna.load(content, backends=["CpuAcc"])
