"""Losses of a classifier, from scores `[batch, classes, positions...]` and labels `[batch, positions...]`."""

from __future__ import annotations

from ulna.errors import ModelError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.ir import scalar
from ulna.ir.graph import Node
from ulna.ir.scalar import functions
from ulna.ir.scalar.dtypes import INT64, is_integer
from ulna.layers.builder import constant, require_equal
from ulna.layers.nn.normalization import log_softmax
from ulna.layers.tensor.elementwise import apply, cast, divide, reals
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import broadcast_to, move_axis
from ulna.layers.tensor.reduction import reduce


def negative_log_likelihood(layer: Layer) -> Node:
    return _loss(layer, reals(layer.input()))


def softmax_cross_entropy(layer: Layer) -> list[Node]:
    logarithms = log_softmax(reals(layer.input()), 1)
    return [_loss(layer, logarithms), cast(logarithms, layer.input().dtype)]


def _loss(layer: Layer, logarithms: Node) -> Node:
    scores, labels = layer.inputs(2)
    if scores.rank < 2 or labels.rank != scores.rank - 1 or not is_integer(labels.dtype):
        raise ModelError(f"labels of {labels.type} do not suit scores of {scores.type}")
    labels, counts = cast(labels, INT64), constant(True)
    if layer.has("ignore_index"):
        counts = apply(lambda label: functions.not_equal(label, layer.integer("ignore_index")), labels)
        labels = _where(counts, labels)  # the ignored label need not be a class
    picked = gather(move_axis(logarithms, 1, -1), labels, -1, batch_rank=labels.rank)
    weights = _weights(layer.optional(2), labels, logarithms)
    losses = _where(counts, apply(lambda logarithm, weight: -logarithm * weight, picked, weights))
    kind = layer.choice("reduction", "mean", "sum", "none")
    if kind != "none":
        losses = _total(losses)
    if kind == "mean":
        losses = divide(losses, _total(_where(counts, weights)))
    return cast(losses, scores.dtype)


def _weights(by_class: Node | None, labels: Node, logarithms: Node) -> Node:
    if by_class is None:
        return broadcast_to(constant(1, logarithms.dtype), labels.shape)
    if by_class.rank != 1:
        raise ModelError(f"the weights must be a vector, not {by_class.type}")
    require_equal(by_class.size, logarithms.shape[1], "{} weights do not suit {} classes")
    return gather(reals(by_class), labels)


def _where(counts: Node, x: Node) -> Node:
    return apply(lambda is_counted, each: scalar.select(is_counted, each, 0), counts, x)


def _total(x: Node) -> Node:
    return reduce("add", x, range(x.rank), keep_axes=False)


LOWERINGS: dict[str, Lowering] = {
    "NegativeLogLikelihoodLoss": negative_log_likelihood,
    "SoftmaxCrossEntropyLoss": softmax_cross_entropy,
}
