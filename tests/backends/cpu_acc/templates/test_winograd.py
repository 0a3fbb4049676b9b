import numpy as np
import pytest

import ulna
from benchmarks.agreement import relative_error
from tests.support.cpu import kernels_that_agree
from tests.support.onnx import Net, floats, integers


def convolution(shape, weights, pads, *, dtype=np.float32):
    net = Net()
    x = net.input("x", shape, dtype)
    if dtype is np.float32:
        return net.build(y=net.Relu(net.Conv(x, weights, floats(len(weights)), pads=pads)))
    return net.build(
        y=net.ConvInteger(x, weights, dtype(77), weights.dtype.type(0 if dtype is np.int8 else 3), pads=pads)
    )


@pytest.mark.parametrize(
    ("shape", "outputs", "pads", "side"),
    [
        ((1, 32, 28, 28), 48, [1, 1, 1, 1], 4),
        ((2, 41, 19, 22), 37, [0, 0, 0, 0], 4),
        ((1, 64, 21, 17), 13, [2, 0, 1, 3], 4),
        ((1, 128, 7, 7), 200, [1, 1, 1, 1], 2),
    ],
)
def test_floats_at_ragged_edges(isa, shape, outputs, pads, side):
    model = convolution(shape, floats(outputs, shape[1], 3, 3), pads)
    assert f"winograd {side}x{side}" in kernels_that_agree(isa, model, {"x": floats(*shape)})


def test_one_kernel_serves_any_batch_and_picture(isa):
    model = convolution(["n", 32, "h", "w"], floats(40, 32, 3, 3), [1] * 4)
    runs = [{"x": floats(n, 32, h, w)} for n, h, w in [(1, 9, 9), (1, 1, 1), (3, 2, 31), (0, 4, 4), (1, 50, 41)]]
    assert "winograd" in kernels_that_agree(isa, model, *runs)


@pytest.mark.parametrize("extreme", [False, True])
def test_integers_are_exact(isa, extreme):
    x, weights = integers(np.uint8, 2, 64, 11, 9), integers(np.uint8, 70, 64, 3, 3)
    if extreme:
        x, weights = np.full_like(x, 255), np.full_like(weights, 255)
    kernels = kernels_that_agree(isa, convolution(x.shape, weights, [1, 0, 1, 2], dtype=np.uint8), {"x": x})
    assert ("winograd" in kernels) == (isa.byte_dot is None)


def test_sums_that_would_overflow_when_scaled_take_the_plain_way(isa):
    x, weights = np.full((1, 2048, 8, 8), 255, np.uint8), np.full((64, 2048, 3, 3), 255, np.uint8)
    assert "winograd" not in kernels_that_agree(isa, convolution(x.shape, weights, [1] * 4, dtype=np.uint8), {"x": x})


def test_the_error_is_as_documented():
    x, weights = floats(1, 64, 28, 28), floats(64, 64, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), (3, 3), (2, 3))
    exact = np.maximum(np.einsum("nchwij,ocij->nohw", windows, weights, optimize=True) + floats(64)[:, None, None], 0)
    found = ulna.load(convolution(x.shape, weights, [0] * 4), backends=["CpuAcc"]).run(x)["y"]
    assert relative_error(found, exact) < 1.5e-6
