import numpy as np
import pytest

import ulna
from tests.support.onnx import Net, assert_agrees, feeds_for, floats, one_node


def test_losses_agree_with_onnxruntime(target):
    net, weights = Net(), np.abs(floats(5))
    x, labels = net.input("x", [None, 5, None]), net.input("labels", [None, None], np.int64)
    clean = net.Max(labels, 0)
    loss, logarithms = net.SoftmaxCrossEntropyLoss(x, labels, weights, ignore_index=-100, outputs=2)
    model = net.build(
        loss=loss,
        logarithms=logarithms,
        each=net.SoftmaxCrossEntropyLoss(x, clean, reduction="none"),
        mean=net.NegativeLogLikelihoodLoss(logarithms, clean),
        mean_of_some=net.NegativeLogLikelihoodLoss(logarithms, labels, ignore_index=-100),
        total=net.NegativeLogLikelihoodLoss(logarithms, clean, weights, reduction="sum", ignore_index=4),
    )
    runs = ({"x": floats(b, 5, n), "labels": np.resize([4, 0, -100, 2, 1], (b, n))} for b, n in [(3, 19), (1, 1)])
    assert_agrees(target, model, *runs)


def test_a_label_that_is_no_class_is_an_error():
    operands = floats(2, 3), np.array([0, 3])
    with pytest.raises(ulna.InputError, match="out of range"):
        ulna.load(one_node("NegativeLogLikelihoodLoss", *operands)).run(feeds_for(*operands))
