"""Detection post-processing."""

from __future__ import annotations

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.tflite import flexbuffer
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.ir.graph import Node
from ulna.layers import detection
from ulna.layers.builder import require_equal
from ulna.layers.movement import narrow, squeeze


def detection_postprocess(op: Operation) -> list[Node]:
    options = flexbuffer.read_map(op.custom_options)

    def number(name: str, default: float | None = None) -> float:
        value = options.get(name, default)
        if not isinstance(value, int | float) or not -(2**31) < value < 2**31:
            raise ModelError(f"the option {name} must be a number, not {value!r}")
        return value

    if number("max_classes_per_detection") != 1:
        raise UnsupportedError("only one class for each detection is supported")
    scales = tuple(number(f"{name}_scale") for name in "yxhw")
    most, class_count = int(number("max_detections")), int(number("num_classes"))
    if min(*scales, most, class_count) <= 0:
        raise ModelError("the scales, max_detections and num_classes must be positive")
    offsets, scores = (squeeze(op.floats(position, rank=3), [0]) for position in (0, 1))
    anchors = op.floats(2, rank=2)
    require_equal(offsets.shape[0], anchors.shape[0], "{} boxes do not suit {} anchors")
    per_class = int(number("detections_per_class", 100)) if number("use_regular_nms", 0) else None
    rule = detection.Suppression(most, number("nms_score_threshold"), number("nms_iou_threshold"), per_class)
    # Keypoints may follow a box's four numbers, and a score for the background may come before the classes'.
    corners = detection.decode_boxes(narrow(offsets, 1, 0, 4), anchors, scales)
    return detection.detect(corners, narrow(scores, 1, scores.shape[1] - class_count, class_count), rule)


LOWERINGS: dict[str, Lowering] = {
    "CUSTOM:TFLite_Detection_PostProcess": detection_postprocess,
}
