import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, assert_agrees, assert_close, feeds_for, floats, one_node, run_onnxruntime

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


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64, np.float16])
def test_a_scattered_mean_counts_the_data_and_does_not_overflow(target, dtype):
    """ONNX Runtime has no mean, so Python's own numbers judge."""
    is_float = dtype == np.float16
    limits = np.finfo(dtype) if is_float else np.iinfo(dtype)
    least, most = int(limits.min), int(limits.max)
    data, updates = np.array([most, least, 5, 0], dtype), np.array([most, least, most, 1, least + 1], dtype)
    indices = np.array([0, 1, -4, 1, 3])
    groups = [[data[i].item(), *updates[indices % 4 == i].tolist()] for i in range(4)]
    expected = np.array([sum(each) / len(each) if is_float else sum(each) // len(each) for each in groups], dtype)
    for op, places in (("ScatterElements", indices), ("ScatterND", indices[:, None])):
        model = target.load(one_node(op, data, places, updates, reduction="mean", opset=29))
        assert_close(model.run(feeds_for(data, places, updates))["y0"], expected)


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 3, 1]), ("circular", [4, 12, 1])])
def test_new_rows_are_written_into_a_cache(target, mode, starts):
    rows, expected = floats(3, 2, 9), X.copy()
    for item, start in enumerate(starts):
        expected[item, (start + np.arange(2)) % 5] = rows[item]
    operands = X, rows, np.array(starts)
    model = target.load(one_node("TensorScatter", *operands, mode=mode, opset=24))
    assert_close(model.run(feeds_for(*operands))["y0"], expected)


def test_a_scatter_out_of_range_is_an_input_error(target):
    rows, updates = np.array([[1], [3]]), floats(2, 5, 9)
    model = target.load(one_node("ScatterND", X, rows, updates))
    with pytest.raises(ulna.InputError, match="index 3 is out of range"):
        model.run({"x0": X, "x1": rows, "x2": updates})
    np.testing.assert_array_equal(
        model.run({"x0": X, "x1": rows - 1, "x2": updates})["y0"], [updates[0], X[1], updates[1]]
    )


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_keeps_ties_in_order_and_stays_on_cpu_acc(largest):
    net, x = Net(), np.rint(X)
    values, places = net.TopK(
        net.input("x", x.shape), net.input("k", [1], np.int64), axis=1, largest=largest, outputs=2
    )
    content = net.build(values=net.Neg(values), places=places)
    model = ulna.load(content)
    assert [set(layer.backends) for layer in model.placement] == [{"CpuAcc"}, {"CpuAcc"}]
    for feeds in ({"x": x, "k": np.array([k])} for k in (1, 5, 2)):
        for found, expected in zip(model.run(feeds).values(), run_onnxruntime(content, feeds).values(), strict=True):
            assert_close(found, expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_the_one_largest_needs_no_sort_so_every_backend_takes_it(target, axis):
    x = np.rint(X)
    assert_agrees(target, one_node("TopK", x, [1], axis=axis, outputs=2), {"x0": x})
