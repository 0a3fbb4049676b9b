import numpy as np
import pytest
from flatbuffers import flexbuffers

import ulna
from tests.support.tflite import Model, constant, feed, op


@pytest.mark.parametrize(("is_regular", "least_score"), [(False, 0.0), (True, 0.0), (False, 0.97), (True, 0.97)])
def test_detections_are_litert_s(is_regular, least_score):
    random = np.random.default_rng(0)
    offsets, scores = random.standard_normal((1, 40, 6), np.float32), random.random((1, 40, 4), np.float32)
    options = {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0, "num_classes": 3, "max_detections": 12}
    options |= {"max_classes_per_detection": 1, "detections_per_class": 5, "use_regular_nms": is_regular}
    options |= {"nms_score_threshold": least_score, "nms_iou_threshold": 0.3}
    inputs = feed(offsets), feed(scores), constant(random.random((40, 4), np.float32) + 0.2)
    model = Model(*op("TFLite_Detection_PostProcess", *inputs, count=4, custom=bytes(flexbuffers.Dumps(options))))
    *found, count = ulna.load(model.content).run(model.feeds).values()
    *expected, expected_count = model.on_litert(plain=True)
    assert count == expected_count
    assert (count < 12) == (least_score > 0)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours[:, : int(count[0])], theirs[:, : int(count[0])], atol=1e-6)
        assert not ours[:, int(count[0]) :].any()  # LiteRT leaves these as they were
