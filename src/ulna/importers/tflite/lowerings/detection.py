"""Detection post-processing, and non-maximum suppression."""

from __future__ import annotations

from ulna.errors import ModelError
from ulna.importers.tflite import flexbuffer
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import FLOAT32
from ulna.layers.builder import constant
from ulna.layers.nn import detection


def detection_postprocess(op: Operation) -> list[Node]:
    options = flexbuffer.read_map(op.custom_options)

    def number(name: str, default: float | None = None) -> float:
        value = options.get(name, default)
        if not isinstance(value, int | float) or not -(2**31) < value < 2**31:
            raise ModelError(f"the option {name} must be a number, not {value!r}")
        return value

    scales = tuple(number(f"{name}_scale") for name in "yxhw")
    most, class_count = int(number("max_detections")), int(number("num_classes"))
    per_box, overlap = int(number("max_classes_per_detection")), number("nms_iou_threshold")
    per_class = int(number("detections_per_class", 100)) if number("use_regular_nms", 0) else None
    rule = detection.Suppression(most, number("nms_score_threshold"), overlap, per_class, per_box)
    return detection.post_process(op.floats(0), op.floats(1), op.floats(2), scales, class_count, rule)


def non_max_suppression_v4(op: Operation) -> tuple[Node, Node]:
    boxes, _, count = _suppressed(op, sigma=constant(0, FLOAT32))
    return boxes, count


def non_max_suppression_v5(op: Operation) -> tuple[Node, Node, Node]:
    return _suppressed(op, sigma=op.scalar(5))


def _suppressed(op: Operation, sigma: Node) -> tuple[Node, Node, Node]:
    corners, scores, (most,) = op.floats(0, rank=2), op.floats(1, rank=1), op.sizes(2, count=1)
    return detection.suppress_softly(corners, scores, most, op.scalar(3), op.scalar(4), sigma)


LOWERINGS: dict[str, Lowering] = {
    "CUSTOM:TFLite_Detection_PostProcess": detection_postprocess,
    "NON_MAX_SUPPRESSION_V4": non_max_suppression_v4,
    "NON_MAX_SUPPRESSION_V5": non_max_suppression_v5,
}
