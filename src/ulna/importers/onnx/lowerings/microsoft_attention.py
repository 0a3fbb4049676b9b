"""The fused attention of `com.microsoft`, with or without the projection to queries, keys and values."""

from __future__ import annotations

import numpy as np

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.importers.onnx.lowerings.microsoft_quantized import with_bias
from ulna.importers.onnx.lowerings.quantized import by_column, rescaled, single, zero_point_of
from ulna.ir import dims, ops, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import INT64
from ulna.layers.builder import constant, emit, require_at_most, require_equal, size_scalar
from ulna.layers.nn import linear
from ulna.layers.quantized import integer
from ulna.layers.tensor import reduction
from ulna.layers.tensor.elementwise import add, apply, cast, multiply, widened
from ulna.layers.tensor.movement import (
    concat,
    expand_dims,
    require_broadcasts_to,
    reshape,
    split,
    squeeze,
    stack,
    transpose,
)


def attention(layer: Layer) -> list[Node]:
    x, weights = layer.inputs(2)
    projected = with_bias(linear.matmul(widened(x), widened(weights)), layer.optional(2))
    results = _attend(layer, projected, mask=layer.optional(3), past=layer.optional(4), bias=layer.optional(5))
    return [cast(each, x.dtype) for each in results]


def quantized_attention(layer: Layer) -> list[Node]:
    """Lower attention whose projection, and nothing else, is quantized."""
    x, weights, bias, x_scale, weights_scale = layer.inputs(5)
    x_zero, weights_zero = zero_point_of(layer, 6, x.dtype), zero_point_of(layer, 7, weights.dtype)
    total = integer.matmul(x, single(x_zero), weights, by_column(weights_zero), may_widen=True)
    projected = with_bias(rescaled(total, single(x_scale), by_column(weights_scale)), bias)
    results = _attend(layer, projected, mask=layer.optional(5), past=layer.optional(8), bias=None)
    return [cast(each, bias.dtype) for each in results]


def _attend(layer: Layer, projected: Node, mask: Node | None, past: Node | None, bias: Node | None) -> list[Node]:
    """Return attention's result, and the keys and values so far if they have one size."""
    if layer.flag("do_rotary") or layer.flag("past_present_share_buffer"):
        raise UnsupportedError("rotary embeddings and a shared buffer for the past are not supported")
    layer.disregard("rotary_embedding_dim")
    if projected.rank != 3 or not isinstance(width := projected.shape[-1], int):
        raise UnsupportedError("the input must be [batch, sequence, features], and the weights have a constant shape")
    heads, sizes = layer.integer("num_heads"), layer.integers("qkv_hidden_sizes", ()) or (width // 3,) * 3
    if len(sizes) != 3 or min(heads, *sizes) < 1 or any(size % heads for size in sizes):
        raise ModelError(f"queries, keys and values of sizes {list(sizes)} do not fall into {heads} heads")
    queries, keys, values = (split_heads(part, heads) for part in split(projected, -1, sizes))
    if past is not None:
        old_keys, old_values = (squeeze(half, [0]) for half in split(widened(past), 0, [1, 1]))
        keys, values = concat([old_keys, keys], 2), concat([old_values, values], 2)
    result = _mixed(layer, queries, keys, values, mask, bias)
    return [result, stack([keys, values], 0)] if sizes[1] == sizes[2] else [result]


def multi_head_attention(layer: Layer) -> list[Node]:
    """Lower MultiHeadAttention.

    Keys and values of rank 4 come from a cache: they are in heads already, and have had their bias.
    """
    if not (layer.is_given(1) and layer.is_given(2)):
        raise UnsupportedError("queries, keys and values that are packed together are not supported")
    parts, bias, heads = [widened(each) for each in layer.inputs(3)], layer.optional(3), layer.integer("num_heads")
    if parts[0].rank != 3 or {parts[1].rank, parts[2].rank} not in ({3}, {4}):
        raise ModelError("the queries must have rank 3, and the keys and values both rank 3 or both 4")
    widths = [each.shape[-1] * (heads if each.rank == 4 else 1) for each in parts]
    biases = [None] * 3 if bias is None else split(bias, 0, widths)
    queries, keys, values = (
        part if part.rank == 4 else split_heads(with_bias(part, own), heads)
        for part, own in zip(parts, biases, strict=True)
    )
    if layer.flag("unidirectional"):
        # Nothing says how other numbers of queries and keys line up. A single query sees every key.
        steps, count = queries.shape[2], keys.shape[2]
        require_equal(dims.if_zero(steps - 1, count, steps), count, "{} causal queries do not suit {} new keys")
    if layer.is_given(6) or layer.is_given(7):
        keys, values = concat([widened(layer.input(6)), keys], 2), concat([widened(layer.input(7)), values], 2)
    result = _mixed(layer, queries, keys, values, layer.optional(4), layer.optional(5))
    return [cast(each, layer.input().dtype) for each in (result, keys, values)]


# Heads


def split_heads(x: Node, heads: Dim) -> Node:
    """Turn `[batch, sequence, features]` into `[batch, heads, sequence, features / heads]`."""
    if x.rank != 3:
        raise ModelError(f"{x.type} is not [batch, sequence, features]")
    require_at_most(1, heads, "there must be at least {} head, not {}")
    require_equal(x.shape[-1] % heads, 0, "the features do not fall into heads: {} are left over")
    return transpose(reshape(x, (*x.shape[:2], heads, x.shape[-1] // heads)), [0, 2, 1, 3])


def join_heads(x: Node) -> Node:
    batch, heads, steps, depth = x.shape
    return reshape(transpose(x, [0, 2, 1, 3]), (batch, steps, heads * depth))


def scaled(layer: Layer, scores: Node, depth: Dim) -> Node:
    """Scale attention's scores. Files write 0 for the default scale."""
    given = layer.real("scale", 0.0)
    default = apply(lambda size: 1 / scalar.call("sqrt", size), cast(size_scalar(depth), scores.dtype))
    return multiply(scores, constant(given, scores.dtype) if given else default)


def _mixed(layer: Layer, queries: Node, keys: Node, values: Node, mask: Node | None, bias: Node | None) -> Node:
    scores = with_bias(scaled(layer, linear.matmul(queries, transpose(keys, [0, 1, 3, 2])), queries.shape[-1]), bias)
    return join_heads(linear.matmul(reduction.softmax(_masked(layer, scores, mask), -1), values))


# Masks


def _masked(layer: Layer, scores: Node, mask: Node | None) -> Node:
    """Apply attention's mask.

    `scores` are `[batch, heads, queries, keys]`. The mask lowers some, and those of later keys may be ruled out.
    """
    penalty, (rows, columns) = layer.real("mask_filter_value", -10000.0), scores.shape[2:]
    if mask is not None:
        is_kept = _kept(cast(mask, INT64), scores)
        require_broadcasts_to(is_kept, scores.shape)
        scores = add(scores, apply(lambda kept: scalar.select(kept, scalar.literal(0, scores.dtype), penalty), is_kept))
    if not layer.flag("unidirectional"):
        return scores
    places, lowest = add(emit(ops.Iota(rows)), size_scalar(columns - rows)), float(np.finfo(scores.dtype).min)
    return apply(
        lambda score, key, query: scalar.select(key > query, lowest, score),
        scores,
        emit(ops.Iota(columns)),
        expand_dims(places, [1]),
    )


def _kept(mask: Node, scores: Node) -> Node:
    """Return which scores a mask keeps.

    A mask has a flag for each key, or for each query and key, or else each sequence's end, then maybe its start.
    """
    if mask.rank in (2, 3):
        return apply(lambda flag: flag > 0, expand_dims(mask, [1, 2] if mask.rank == 2 else [1]))
    if mask.rank != 1:
        raise UnsupportedError(f"a mask of rank {mask.rank} is not supported")
    batch, keys = scores.shape[0], emit(ops.Iota(scores.shape[-1]))
    bounds = expand_dims(mask, [1, 2, 3])
    if mask.size != 2 * batch:
        (ends,) = split(bounds, 0, [batch])
        return apply(lambda key, end: key < end, keys, ends)
    return apply(lambda key, end, start: (key < end) & (key >= start), keys, *split(bounds, 0, [batch, batch]))


LOWERINGS: dict[str, Lowering] = {
    "Attention": attention,
    "MultiHeadAttention": multi_head_attention,
    "QAttention": quantized_attention,
}
