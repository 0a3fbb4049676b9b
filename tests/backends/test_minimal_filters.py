"""A 3x3 convolution keeps the plain method's guarantees, whichever method a backend uses."""

import functools
from unittest import mock

import numpy as np
import pytest

from tests.support.gpu_templates import gpu_with, load_on
from tests.support.onnx import Constant, floats, one_node
from tests.support.sampling import IS_FULL
from tests.support.targets import ALWAYS, TARGETS, require_opencl
from ulna.backends.gpu_acc.codegen import dots
from ulna.backends.gpu_acc.templates.matmul import schedules
from ulna.backends.gpu_acc.templates.matmul.gemm import Direct
from ulna.backends.gpu_acc.templates.matmul.sums import Tile
from ulna.backends.gpu_acc.templates.winograd import Winograd
from ulna.backends.minimal_filters import FOUR_RESULTS, TWO_RESULTS, keeps_accuracy
from ulna.runtime.model import time_steps

SHAPE = 2, 32, 23, 26
WEIGHTS = floats(38, 32, 3, 3) / 17


def plain_sums(x, weights):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (1, 1), (1, 1)])
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwij,ocij->nohw", np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3)), weights)


def convolution(weights):
    return one_node("Conv", floats(*SHAPE), Constant(weights), pads=[1] * 4)


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


def assert_each_pixel_is_accurate(found, x, weights):
    """Each is held to the size of its own window, so that a window of zeros must give zeros."""
    expected = plain_sums(x, weights)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~is_finite], expected[~is_finite])
    found, expected = np.where(is_finite, found, 0), np.where(is_finite, expected, 0)
    assert (np.abs(found - expected) <= 1e-4 * np.abs(expected).max(axis=1, keepdims=True)).all()


@functools.cache
def by_winograd(load, filter_):
    schedule = Winograd(filter_.results, Direct(Tile(dots.FLOATS, 2, 1, 2, 4)))
    with (
        mock.patch("ulna.backends.cpu_acc.templates.choices.best_filter", return_value=filter_),
        mock.patch.object(schedules, "schedules", return_value=[schedule]),
    ):
        model = load(convolution(WEIGHTS))
    assert any("winograd" in str(each.step.kernel) for each in time_steps(model, {"x0": floats(*SHAPE)}))
    return model


def on_gpu(content, **limits):
    require_opencl()
    return load_on(content, gpu_with(**limits))


LOADERS = {
    **{str(each): each.load for each in (TARGETS if IS_FULL else ALWAYS) if each.backend == "CpuAcc"},
    "GpuAcc with local memory": functools.partial(on_gpu, has_local_memory=True),
    "GpuAcc without": functools.partial(on_gpu, has_local_memory=False),
}
X = floats(*SHAPE)
SCATTERED = np.s_[:, :, ::7, ::5]  # every place within a patch, and the edges
INPUTS = {
    "ordinary": np.maximum(X, 0),
    **{f"pixels of {value}": changed(X, SCATTERED, value) for value in (1e3, 1e5, -1e9, 1e30, np.nan)},
    **{f"a channel of {value}": changed(X, np.s_[:, 5, ::7, ::5], value) for value in (1e4, 3e38, -np.inf, np.nan)},
    "all near overflow": np.full(SHAPE, 4e37, np.float32),
    "a small region": changed(X, np.s_[..., 5:14, 6:19], X[..., 5:14, 6:19] * 1e-6),
    "a sparse mask": (floats(*SHAPE, seed=1) > 2.9).astype(np.float32),
    "blobs": changed(np.zeros(SHAPE, np.float32), np.s_[..., 5:14, 6:19], 1),
    "a hole": changed(X, np.s_[..., 6:9, 9:12], 0),
    "zeros": np.zeros(SHAPE, np.float32),
}


@pytest.mark.parametrize("name", INPUTS)
@pytest.mark.parametrize("filter_", [TWO_RESULTS, FOUR_RESULTS], ids=["2x2", "4x4"])
@pytest.mark.parametrize("where", LOADERS)
def test_a_result_depends_only_on_its_window(where, filter_, name):
    found = by_winograd(LOADERS[where], filter_).run(INPUTS[name])["y0"]
    assert_each_pixel_is_accurate(found, INPUTS[name], WEIGHTS)


def test_an_outlier_that_no_result_of_its_patch_reads_leaves_no_noise(target):
    weights, x = changed(WEIGHTS, np.s_[:, :, 1:], 0), changed(X, SCATTERED, 1e6)
    assert_each_pixel_is_accurate(target.load(convolution(weights)).run(x)["y0"], x, weights)


SOBEL = np.broadcast_to(np.float32([[1, 0, -1], [2, 0, -2], [1, 0, -1]]), WEIGHTS.shape)
UNSUITABLE = {
    "box": np.ones_like(WEIGHTS),
    "Sobel": SOBEL,
    "dyadic": np.rint(WEIGHTS * 1024) / 4096,
    "large whole numbers": np.rint(WEIGHTS * 1e6),
    "one column of whole numbers": changed(WEIGHTS, 7, SOBEL[0]),
    "an outlier": changed(WEIGHTS, (3, 4, 0, 1), 100),
    "an outlying tap": changed(WEIGHTS, np.s_[3, :, 1, 1], WEIGHTS[3, :, 1, 1] * 1e4),
    "an infinity": changed(WEIGHTS, (3, 4, 0, 1), np.inf),
    "a NaN": changed(WEIGHTS, (3, 4, 0, 1), np.nan),
    "a column that reads half the channels": changed(WEIGHTS, np.s_[3, :16], 0),
    "a column that lacks a tap": changed(WEIGHTS, np.s_[3, :, 1, 1], 0),
    "pruned": np.where(np.abs(WEIGHTS) < 0.04, 0, WEIGHTS),
    "positive, with a few zeros": np.where(np.abs(WEIGHTS) < 0.0005, 0, np.abs(WEIGHTS)),
}
SUITABLE = {
    "learned": WEIGHTS,
    "tiny": WEIGHTS * 1e-30,
    "halves": WEIGHTS.astype(np.float16),
    "dead columns": changed(WEIGHTS, np.s_[:9], 0),
    "dead channels": changed(WEIGHTS, np.s_[:, :9], 0),
    "a few rounded to zero": np.where(np.abs(WEIGHTS) < 0.0005, 0, WEIGHTS),
    "a tap that no column reads": changed(WEIGHTS, np.s_[:, :, 1, 1], 0),
    "positive": np.abs(WEIGHTS),
}


@pytest.mark.parametrize("name", [*SUITABLE, *UNSUITABLE])
def test_the_weights_decide_where_the_method_is_used(name):
    assert keeps_accuracy((SUITABLE | UNSUITABLE)[name].transpose(2, 3, 1, 0)) == (name in SUITABLE)


@pytest.mark.parametrize("name", ["box", "Sobel", "dyadic"])
def test_sums_of_whole_numbers_are_exact(target, name):
    x, weights = np.rint(X * 20), UNSUITABLE[name]
    np.testing.assert_array_equal(target.load(convolution(weights)).run(x)["y0"], plain_sums(x, weights))


@pytest.mark.parametrize("name", ["a column that lacks a tap", "pruned", "positive, with a few zeros"])
def test_a_mask_that_meets_only_zero_weights_gives_zero(target, name):
    x, weights = INPUTS["a sparse mask"], UNSUITABLE[name]
    np.testing.assert_array_equal(target.load(convolution(weights)).run(x)["y0"] == 0, plain_sums(x, weights) == 0)


def test_an_outlying_weight_that_meets_zeros_leaves_no_noise(target):
    x, weights = np.maximum(X, 0), changed(WEIGHTS, np.s_[range(32), range(32), 1, 1], 1e5)
    found, expected = target.load(convolution(weights)).run(x)["y0"], plain_sums(x, weights)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
