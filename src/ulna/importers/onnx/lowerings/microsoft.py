"""The operators of `com.microsoft` that ONNX Runtime's tools write into models. Here are its fusions of floats."""

from __future__ import annotations

from ulna import scalar
from ulna.errors import ModelError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.importers.onnx.lowerings import microsoft_attention, microsoft_quantized
from ulna.importers.onnx.lowerings.microsoft_quantized import with_bias
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.layers import linear, reduction
from ulna.layers.builder import constant, emit
from ulna.layers.elementwise import apply, cast, multiply, widened
from ulna.layers.indexing import gather
from ulna.layers.movement import broadcast_to, move_axis, require_stretches_to
from ulna.layers.normalization import standardize
from ulna.scalar import functions
from ulna.scalar.dtypes import FLOAT32, INT32


def fused_matmul(layer: Layer) -> Node:
    a, b = layer.inputs(2)
    alpha = layer.real("alpha", 1.0)

    def oriented(x: Node, side: str) -> Node:
        x = move_axis(x, 0, -2) if layer.flag(f"transBatch{side}") else x
        return widened(move_axis(x, -1, -2) if layer.flag(f"trans{side}") and x.rank > 1 else x)

    return cast(apply(lambda y: y * alpha, linear.matmul(oriented(a, "A"), oriented(b, "B"))), a.dtype)


# Activations


def gelu(layer: Layer) -> Node:
    x = layer.input()
    return cast(apply(functions.gelu, widened(x)), x.dtype)


def bias_gelu(layer: Layer) -> Node:
    x, bias = layer.inputs(2)
    return cast(apply(functions.gelu, with_bias(widened(x), bias)), x.dtype)


def fast_gelu(layer: Layer) -> Node:
    x = layer.input()
    return cast(apply(functions.gelu_by_tanh, with_bias(widened(x), layer.optional(1))), x.dtype)


def quick_gelu(layer: Layer) -> Node:
    x, alpha = layer.input(), layer.real("alpha", 1.702)
    return cast(apply(lambda y: y * functions.sigmoid(y * alpha), widened(x)), x.dtype)


# Normalizations


def skip_layer_normalization(layer: Layer) -> list[Node]:
    x, skip, gamma = layer.inputs(3)
    total = with_bias(with_bias(widened(x), skip), layer.optional(4))
    result, *statistics = _normalized(layer, total, gamma, layer.optional(3))
    return [cast(result, x.dtype), *(cast(each, FLOAT32) for each in statistics), cast(total, x.dtype)]


def embed_layer_normalization(layer: Layer) -> list[Node]:
    """The second output counts the ones in each row of the mask, which is what Attention takes."""
    layer.disregard("mask_index_type")  # it says only whether that output is used
    tokens, words, mask = layer.input(0), layer.input(2), layer.optional(7)
    if tokens.rank != 2 or (mask is not None and mask.rank != 2):
        raise ModelError("the tokens and their mask must be [batch, sequence]")
    positions = layer.optional(8) or emit(ops.Iota(tokens.shape[1]))
    total = with_bias(widened(gather(words, tokens)), gather(layer.input(3), positions))
    if (segments := layer.optional(1)) is not None:
        total = with_bias(total, gather(layer.input(4), segments))
    if mask is None:
        lengths = broadcast_to(constant(0, INT32), tokens.shape[:1])
    else:
        ones = apply(lambda flag: scalar.cast(functions.equal(flag, 1), INT32), mask)
        lengths = reduction.reduce("add", ones, [1], keep_axes=False)
    result, _, _ = _normalized(layer, total, layer.input(5), layer.input(6))
    return [cast(result, words.dtype), lengths, cast(total, words.dtype)]


def _normalized(layer: Layer, x: Node, gamma: Node, beta: Node | None) -> tuple[Node, Node, Node]:
    """A layer norm over the last axis, with its mean and the inverse of its deviation."""
    result, mean, inverse_deviation = standardize(x, [x.rank - 1], layer.real("epsilon", 1e-12))
    require_stretches_to(gamma, x.shape)
    return with_bias(multiply(result, widened(gamma)), beta), mean, inverse_deviation


LOWERINGS: dict[str, Lowering] = {
    "BiasGelu": bias_gelu,
    "EmbedLayerNormalization": embed_layer_normalization,
    "FastGelu": fast_gelu,
    "FusedMatMul": fused_matmul,
    "Gelu": gelu,
    "QuickGelu": quick_gelu,
    "SkipLayerNormalization": skip_layer_normalization,
    **microsoft_attention.LOWERINGS,
    **microsoft_quantized.LOWERINGS,
}
