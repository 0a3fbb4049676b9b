"""Normalizations, softmax among them."""

from __future__ import annotations

from ulna import scalar
from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.layer import Layer
from ulna.importers.onnx.lowerings.movement import as_matrix
from ulna.ir.graph import Node
from ulna.layers import reduction
from ulna.layers.builder import axis_of, require_equal
from ulna.layers.elementwise import add, apply, cast, multiply, subtract, widened
from ulna.layers.movement import require_stretches_to, reshape
from ulna.scalar.dtypes import FLOAT32


def batch_normalization(layer: Layer) -> Node:
    """One product and one sum, each a Map of its own, so that a convolution before them can absorb both."""
    if layer.flag("training_mode"):
        raise UnsupportedError("training mode is not supported")
    layer.disregard("momentum")
    x, *parameters = layer.inputs(5)
    epsilon, wide = layer.real("epsilon", 1e-5), widened(x)
    varying = (x.shape[1:2] if layer.flag("spatial", True) else x.shape[1:]) or (1,)
    for each in parameters:
        if each.rank != len(varying):
            raise ModelError(f"parameters of {each.type} do not suit an input of {x.type}")
        for found, wanted in zip(each.shape, varying, strict=True):
            require_equal(found, wanted, "{} parameters do not suit an axis of size {}")
    spread = (1,) * (x.rank - 1 - len(varying))
    scale, bias, mean, variance = (reshape(cast(each, wide.dtype), each.shape + spread) for each in parameters)
    factor = apply(lambda s, v: s / scalar.call("sqrt", v + epsilon), scale, variance)
    return cast(add(multiply(wide, factor), subtract(bias, multiply(mean, factor))), x.dtype)


def layer_normalization(layer: Layer) -> list[Node]:
    (x, scale), bias = layer.inputs(2), layer.optional(2)
    axes = range(axis_of(layer.integer("axis", -1), x.rank), x.rank)
    epsilon, stash_type = layer.real("epsilon", 1e-5), layer.dtype("stash_type", FLOAT32)
    mean = reduction.mean(widened(x), axes)
    centred = subtract(widened(x), mean)
    variance = reduction.mean(multiply(centred, centred), axes)
    inverse_deviation = apply(lambda v: 1 / scalar.call("sqrt", v + epsilon), variance)
    require_stretches_to(scale, x.shape)
    result = multiply(multiply(centred, inverse_deviation), widened(scale))
    if bias is not None:
        require_stretches_to(bias, x.shape)
        result = add(result, widened(bias))
    return [cast(result, x.dtype), cast(mean, stash_type), cast(inverse_deviation, stash_type)]


def softmax(layer: Layer) -> Node:
    """Before opset 13, all the axes from `axis` on are normalized together."""
    x = layer.input()
    axis = axis_of(layer.integer("axis", -1 if layer.opset >= 13 else 1), x.rank)
    if layer.opset >= 13 or axis == x.rank - 1:
        return reduction.softmax(x, axis)
    return reshape(reduction.softmax(as_matrix(x, axis), 1), x.shape)
