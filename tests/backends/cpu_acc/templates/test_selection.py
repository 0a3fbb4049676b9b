import numpy as np
import pytest

import ulna
from tests.support.gpu_templates import load_on
from tests.support.onnx import Net, assert_same_bits, floats, integers, run_onnxruntime
from ulna.backends.cpu_acc import CpuAcc

EDGES = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45]


def rows_of(dtype, length):
    """Random, rising, falling and equal numbers, and a few kinds many times over."""
    if np.dtype(dtype).kind == "f":
        x, few = floats(length, dtype=dtype), np.array(EDGES, dtype)
    else:
        x, few = integers(dtype, length), np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 1], dtype)
    return np.stack(
        [x, np.sort(x), np.sort(x)[::-1], x[:1].repeat(length), np.random.default_rng(0).choice(few, length)]
    )


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8, np.uint32, np.int64, np.uint64])
def test_the_first_few_are_those_of_a_stable_sort(isa, dtype, largest):
    net = Net()
    x, count = net.input("x", ["rows", "length"], dtype), net.input("k", [1], np.int64)
    values, positions = net.TopK(x, count, largest=largest, outputs=2)
    content = net.build(values=values, positions=positions)
    model, reference = load_on(content, CpuAcc(2, isa)), ulna.load(content, backends=["CpuRef"])
    for length, k in [(1, 1), (7, 7), (33, 0), (100, 1), (1000, 5), (1000, 300), (517, 517), (5000, 40)]:
        feeds = {"x": rows_of(dtype, length), "k": np.int64([k])}
        for found, expected in zip(model.run(feeds).values(), reference.run(feeds).values(), strict=True):
            assert_same_bits(found, expected)


@pytest.mark.parametrize(
    ("most", "overlap", "least"), [(5, 0.5, 0.0), (2**40, 0.1, -9.0), (40, 0.0, 1.0), (0, 0.5, 0.0)]
)
def test_suppression_keeps_the_boxes_that_onnxruntime_keeps(isa, most, overlap, least):
    net = Net()
    boxes, scores = net.input("boxes", ["batch", "boxes", 4]), net.input("scores", ["batch", "classes", "boxes"])
    content = net.build(y=net.NonMaxSuppression(boxes, scores, [most], [overlap], [least]))
    model = load_on(content, CpuAcc(2, isa))
    for batch, classes, count in [(1, 1, 1), (2, 3, 300), (1, 2, 17), (1, 0, 5), (1, 2, 0)]:
        corners = np.tile(3 * floats(batch, count, 2), 2) + floats(batch, count, 4)
        feeds = {"boxes": corners, "scores": floats(batch, classes, count)}
        assert_same_bits(model.run(feeds)["y"], run_onnxruntime(content, feeds)["y"])
