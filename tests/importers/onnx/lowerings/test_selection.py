import numpy as np
import pytest

import ulna
from tests.support.onnx import Constant, Net, assert_agrees, feeds_for, floats, one_node, run_onnxruntime
from tests.support.targets import Target


def test_sizes_that_depend_on_data(target):
    net = Net()
    x = net.input("x", [None, 4, None])
    places, kept = net.NonZero(net.Relu(x)), net.Compress(x, net.input("keep", [None], bool), axis=1)
    model = net.build(doubled=net.Add(places, places), kept=kept)
    runs = [
        (floats(3, 4, 5), [False, True, True]),
        (-np.ones((1, 4, 2), np.float32), [False]),
        (floats(2, 4, 40), [True] * 4),
    ]
    assert_agrees(target, model, *({"x": x, "keep": np.array(keep)} for x, keep in runs))


@pytest.mark.parametrize("centred", [0, 1])
def test_box_suppression(centred):
    boxes, scores = np.abs(floats(2, 60, 4)) + 0.1, floats(2, 3, 60)
    model = one_node("NonMaxSuppression", boxes, scores, *map(Constant, ([9], [0.2], [0.3])), center_point_box=centred)
    feeds = feeds_for(boxes, scores)
    np.testing.assert_array_equal(ulna.load(model).run(feeds)["y0"], run_onnxruntime(model, feeds)["y0"])


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique_elements(is_sorted):
    x = np.rint(floats(4, 6) * 2) + 10
    model = one_node("Unique", x, sorted=is_sorted, outputs=4, dynamic=True)
    assert_agrees(Target("CpuRef"), model, {"x0": x}, {"x0": x[:1, :1]})
