"""Detection post-processing, and non-maximum suppression."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import ulna
from tests.support.hosted import Hosted
from tests.support.targets import Target
from tests.support.tflite import Model, assert_agrees, constant, feed, op
from ulna import Quantization

OPTIONS = {
    "y_scale": 10.0,
    "x_scale": 9.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
    "num_classes": 3,
    "max_detections": 12,
    "max_classes_per_detection": 1,
    "detections_per_class": 5,
    "use_regular_nms": False,
    "nms_score_threshold": 0.0,
    "nms_iou_threshold": 0.3,
}


def detector(dtype=np.float32, **changes):
    rng = np.random.default_rng(0)
    if dtype == np.float32:
        offsets, scores = feed(rng.standard_normal((1, 40, 6), dtype)), feed(rng.random((1, 40, 4), dtype))
        anchors = constant(rng.random((40, 4), dtype) + 0.2)
    else:
        offsets = feed(rng.integers(0, 256, (1, 40, 4), dtype), Quantization(0.02, 120))
        scores = feed(rng.integers(0, 16, (1, 40, 4), dtype), Quantization(1 / 16, 0))  # with many ties
        anchors = constant(rng.integers(40, 256, (40, 4), dtype), Quantization(0.005, 3))
    custom = bytes(flexbuffers.Dumps(OPTIONS | changes))
    return Model(
        *op("TFLite_Detection_PostProcess", offsets, scores, anchors, dtype=np.float32, count=4, custom=custom)
    )


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"nms_score_threshold": 0.97},
        {"nms_score_threshold": 2.0},
        {"num_classes": 4, "max_classes_per_detection": 3, "nms_score_threshold": 0.9},
        {"max_classes_per_detection": 5},
        {"dtype": np.uint8, "nms_score_threshold": 15 / 16},
        {"use_regular_nms": True},
        {"use_regular_nms": True, "nms_score_threshold": 0.97, "max_classes_per_detection": 2},
        {"use_regular_nms": True, "dtype": np.uint8},
    ],
    ids=str,
)
def test_detections_are_litert_s(target, changes):
    model, options = detector(**changes), OPTIONS | changes
    *found, count = Hosted(target).load(model.content).run(model.feeds).values()
    *expected, expected_count = model.on_litert(plain=True)
    np.testing.assert_array_equal(count, expected_count, strict=True)
    room = 1 if options["use_regular_nms"] else options["max_classes_per_detection"]
    box, place = np.divmod(np.arange(found[0].shape[1]), room)
    is_used = (box < count) & (place < options["num_classes"])
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours[:, is_used], theirs[:, is_used], atol=1e-6)
        assert not ours[:, ~is_used].any()  # LiteRT leaves these as they were


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_classes_per_detection": 0}, "must be positive"),
        ({"use_regular_nms": True, "detections_per_class": 0}, "must be positive"),
        ({"nms_iou_threshold": 1.5}, "at most 1"),
        ({"num_classes": 2}, "a box has 4 scores"),
        ({"y_scale": "ten"}, "must be a number"),
    ],
)
def test_senseless_options_are_refused(changes, message):
    with pytest.raises(ulna.ModelError, match=message):
        ulna.load(detector(**changes).content)


def suppressed(corners, scores, most, *settings):
    """V4, or V5 if there is a sigma after the thresholds of overlap and score."""
    settings = [np.float32(each) if isinstance(each, float) else each for each in settings]
    name = f"NON_MAX_SUPPRESSION_V{len(settings) + 2}"
    results = op(name, corners, scores, most, *settings, dtype=np.int32, count=len(settings))
    if len(results) == 3:
        results[1].dtype = scores.dtype
    return results


@pytest.mark.parametrize("sigma", [(), (0.0,), (0.3,)], ids=["V4", "hard", "soft"])
def test_suppression_is_litert_s(target, sigma):
    rng = np.random.default_rng(0)
    corners = feed(rng.random((30, 4), np.float32), dynamic_axes=[0])
    scores, most, least = feed(rng.random(30, np.float32), dynamic_axes=[0]), feed(np.int32(40)), feed(np.float32(0.2))
    assert_agrees(
        Hosted(target),
        *suppressed(corners, scores, most, 0.4, least, *sigma),
        *suppressed(corners, scores, 4, 1.0, 0.0, *sigma),
        other_feeds=[{most: 3}, {most: 0}, {least: 2}, {corners: rng.random((5, 4)), scores: rng.random(5)}],
        plain=True,
    )


@pytest.mark.parametrize("sigma", [0.0, 0.5])
def test_many_boxes_with_tied_scores_are_suppressed_as_on_cpu_ref(target, sigma):
    rng = np.random.default_rng(0)
    starts = rng.integers(0, 40, (203, 2))
    corners = np.hstack([starts, starts + rng.integers(0, 12, starts.shape)]).astype(np.float32)
    scores = rng.choice(np.float32([np.nan, -1, 0.25, 0.5, 1, np.inf]), 203)
    model = Model(*suppressed(feed(corners), feed(scores), 150, 0.5, 0.2, sigma))
    found, expected = (each.load(model.content).run(model.feeds) for each in (Hosted(target), Target("CpuRef")))
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, rtol=1e-6)


def test_an_overlap_at_the_threshold_suppresses(target):
    corners, scores = feed(np.float32([[0, 0, 1, 2], [0, 0, 1, 1]])), feed(np.float32([0.9, 0.8]))
    assert_agrees(Hosted(target), *suppressed(corners, scores, 2, 0.5, 0.0), plain=True)


@pytest.mark.parametrize("settings", [(1.5, 0.0), (0.5, 0.0, -1.0)])
def test_senseless_thresholds_are_refused(settings):
    boxes = feed(np.float32([[0, 0, 1, 1]])), feed(np.float32([1]))
    with pytest.raises(ulna.ModelError, match="from 0 to 1, and sigma at least 0"):
        ulna.load(Model(*suppressed(*boxes, 1, *settings)).content)
    model = Model(*suppressed(*boxes, 1, *(feed(np.float32(each)) for each in settings)))
    with pytest.raises(ulna.InputError, match="from 0 to 1, and sigma at least 0"):
        ulna.load(model.content).run(model.feeds)
