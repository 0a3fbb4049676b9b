"""The last stage of a single-shot detector."""

from __future__ import annotations

from ulna.ir.scalar.dtypes import FLOAT32
from ulna.layers.nn import detection
from ulna.layers.tensor.elementwise import cast, reals
from ulna.network.arguments import Operand
from ulna.network.operands import Operands
from ulna.network.recorder import layer
from ulna.network.tensor import Tensor, Value


class Detection(Operands):
    """Detection"""

    @layer
    def detection_post_process(
        self,
        offsets: Operand,
        scores: Operand,
        anchors: Operand,
        *,
        num_classes: int,
        max_detections: int,
        score_threshold: float,
        iou_threshold: float,
        scales: tuple[float, float, float, float],
        max_classes_per_detection: int = 1,
        detections_per_class: int | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, ...]:
        """The best boxes, their classes, their scores and their count: all float32, and padded with 0.

        `offsets` are `[1, boxes, 4]` and `anchors` `[boxes, 4]`. Like `scales`, which divide the offsets, they are in
        the order y, x, height, width. A box of the result is top, left, bottom, right. `scores` are
        `[1, boxes, num_classes]`, or have one more in front for the background. With `detections_per_class`, Arm NN's
        regular NMS, each class is suppressed separately. The suppression does not run on GpuAcc.
        """
        rule = detection.Suppression(
            max_detections, score_threshold, iou_threshold, detections_per_class, max_classes_per_detection
        )
        shifts, odds, boxes = (cast(reals(each), FLOAT32) for each in self._reals(offsets, scores, anchors))
        return self._give_all(map(Value, detection.post_process(shifts, odds, boxes, scales, num_classes, rule)))
