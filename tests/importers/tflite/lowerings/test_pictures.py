"""Pooling and resizing."""

import itertools

import numpy as np
import pytest
from flatbuffers import flexbuffers

import ulna
from tests.support.sampling import seeds
from tests.support.tflite import Model, assert_agrees, assert_gives, feed, op, random, random_feed

DTYPES = [np.float32, np.int8, np.uint8]
RESIZES = ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]
MODES = {
    "legacy": {"align_corners": False},
    "align corners": {"align_corners": True},
    "half pixel": {"half_pixel_centers": True},
}


def pool(name, x, size, strides, padding="VALID", activation="NONE"):
    window = {"filter_height": size[0], "filter_width": size[1], "stride_h": strides[0], "stride_w": strides[1]}
    return op(name, x, padding=padding, fused_activation_function=activation, **window)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("name", "steps"), [("AVERAGE_POOL_2D", 1), ("MAX_POOL_2D", 0)])
def test_pooling(target, name, steps, dtype):
    x = random_feed(np.random.default_rng(0), (2, 7, 10, 19), dtype)
    assert_agrees(
        target,
        pool(name, x, (2, 3), (2, 1)),
        pool(name, x, (3, 4), (2, 3), "SAME", "RELU6"),
        pool(name, x, (7, 10), (1, 1)),
        pool(name, x, (9, 12), (4, 4), "SAME"),
        steps=steps,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_pooling_of_dynamic_sides(target, dtype):
    rng = np.random.default_rng(0)
    x = random_feed(rng, (1, 6, 6, 3), dtype, dynamic_axes=[1, 2])
    results = [pool(name, x, (3, 3), (2, 2), "SAME") for name in ["AVERAGE_POOL_2D", "MAX_POOL_2D"]]
    assert_agrees(target, *results, other_feeds=[{x: random(rng, (1, 9, 2, 3), dtype)}])


def test_a_vast_window_costs_no_more_than_its_input(target):
    x, size = feed(np.arange(12, dtype=np.float32).reshape(1, 3, 4, 1)), (2**31 - 1, 2**30)
    expected = {"MAX_POOL_2D": np.full((1, 3, 2, 1), 11), "AVERAGE_POOL_2D": np.full((1, 3, 2, 1), 5.5)}
    assert_gives(target, [(pool(name, x, size, (1, 2), "SAME"), np.float32(each)) for name, each in expected.items()])


def test_int8_max_pool_gives_each_windows_maximum_at_every_width(target):
    rng, cases = np.random.default_rng(0), []
    for width in range(2, 18):
        x = random_feed(rng, (1, 2, width, 1), np.int8)
        windows = x.array[:, :, : width // 2 * 2].reshape(1, 1, 2, -1, 2, 1)
        cases.append((pool("MAX_POOL_2D", x, (2, 2), (2, 2)), windows.max((2, 4))))
    assert_gives(target, cases)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("name", "steps"), [("RESIZE_BILINEAR", 1), ("RESIZE_NEAREST_NEIGHBOR", 0)])
def test_resizing(target, name, steps, mode, dtype):
    """Doubling makes ties of up to a third of the results, and LiteRT breaks half of those the other way."""
    x = random_feed(np.random.default_rng(0), (2, 5, 7, 3), dtype)
    sizes = [[10, 14], [3, 17], [5, 4], [1, 1]]
    assert_agrees(target, *(op(name, x, size, **MODES[mode]) for size in sizes), steps=steps, share=1 / 6)


@pytest.mark.parametrize("seed", seeds(6, 18))
def test_resizing_by_random_ratios(target, seed):
    rng = np.random.default_rng(seed)
    old, new = rng.integers(1, 90, (2, 2)).tolist()
    x, options = random_feed(rng, (1, *old, 2)), list(MODES.values())[seed % 3]
    assert_agrees(target, *(op(name, x, new, **options) for name in RESIZES), plain=True)


@pytest.mark.parametrize("mode", MODES)
def test_resizing_with_sizes_given_at_run_time(target, mode):
    rng = np.random.default_rng(0)
    x, size = random_feed(rng, (1, 4, 5, 3), dynamic_axes=[1, 2]), feed(np.int32([8, 3]))
    others = [{size: [4, 11]}, {x: random(rng, (1, 1, 9, 3)), size: [3, 1]}]
    assert_agrees(target, *(op(name, x, size, **MODES[mode]) for name in RESIZES), plain=True, other_feeds=others)


def test_bilinear_modes_give_their_known_first_rows(target):
    x = feed(np.float32([[5, 1], [1, 5]]).reshape(1, 2, 2, 1))
    model = Model(*(op("RESIZE_BILINEAR", x, [10, 10], **options) for options in MODES.values()))
    loaded, rows = target.load(model.content), [[5, 4.2, 3.4], [5, 4.556, 4.111], [5, 5, 5, 4.2]]
    for _ in range(2):
        for result, row in zip(loaded.run(model.feeds).values(), rows, strict=True):
            np.testing.assert_allclose(result[0, 0, : len(row), 0], row, atol=1e-3)


@pytest.mark.parametrize("name", RESIZES)
def test_the_two_modes_exclude_each_other(name):
    x = feed(np.ones((1, 2, 2, 1), np.float32))
    with pytest.raises(ulna.ModelError, match="cannot both be set"):
        ulna.load(Model(op(name, x, [3, 3], align_corners=True, half_pixel_centers=True)).content, backends=["CpuRef"])


def test_l2_pooling(target):
    x = random_feed(np.random.default_rng(0), (2, 7, 6, 5))
    window = {"filter_height": 3, "filter_width": 2, "stride_h": 2, "stride_w": 1}
    cases = [("SAME", "NONE"), ("VALID", "RELU_N1_TO_1")]
    assert_agrees(
        target,
        *(op("L2_POOL_2D", x, padding=padding, fused_activation_function=kind, **window) for padding, kind in cases),
        plain=True,
    )


def pool_3d(name, x, **changes):
    options = {"data_format": "NDHWC", "padding": "VALID", "ksize": [1, 2, 3, 2, 1], "strides": [1, 1, 2, 3, 1]}
    return op(name, x, custom=bytes(flexbuffers.Dumps(options | changes)))


def test_pooling_of_volumes(target):
    """LiteRT's wheel lacks these custom operators, so NumPy is the judge."""
    rng = np.random.default_rng(0)
    inputs = [random_feed(rng, (2, 4, 7, 7, 3), dtype) for dtype in [np.float32, np.int8, np.int16]]
    margins = {"VALID": 0, "SAME": [(0, 0), (0, 1), (1, 1), (0, 1), (0, 0)]}
    cases = list(itertools.product([("AveragePool3D", np.nanmean), ("MaxPool3D", np.nanmax)], inputs, margins))
    model = Model(*(pool_3d(name, x, padding=padding) for (name, _), x, padding in cases))
    results = target.load(model.content).run(model.feeds).values()
    for ((_, combine), x, padding), actual in zip(cases, results, strict=True):
        padded = np.pad(x.array.astype(float), margins[padding], constant_values=np.nan)
        views = np.lib.stride_tricks.sliding_window_view(padded, (2, 3, 2), (1, 2, 3))[:, :, ::2, ::3]
        assert actual.dtype == x.dtype
        np.testing.assert_allclose(actual, combine(views, (-3, -2, -1)), 0, 0.51 if x.quantization else 1e-6)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"data_format": "NCDHW"}, ulna.UnsupportedError, "NCDHW"),
        ({"padding": "EXPLICIT"}, ulna.ModelError, "SAME or VALID"),
        ({"ksize": [2, 1, 1, 1, 1]}, ulna.ModelError, "ksize must be"),
    ],
)
def test_other_pools_of_volumes_are_refused(changes, error, message):
    with pytest.raises(error, match=message):
        ulna.load(Model(pool_3d("MaxPool3D", feed(np.ones((2, 4, 4, 4, 1), np.float32)), **changes)).content)
