"""The operators of `com.microsoft` for language models that decode step by step, with a cache of keys and values."""

from __future__ import annotations

import numpy as np

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.importers.onnx.lowerings.microsoft_attention import join_heads, scaled, split_heads
from ulna.importers.onnx.lowerings.microsoft_quantized import with_bias
from ulna.ir import dims, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import INT64
from ulna.layers.builder import constant, require_at_most, require_equal, size_scalar, sizes_in
from ulna.layers.nn import linear
from ulna.layers.tensor import reduction
from ulna.layers.tensor.elementwise import add, apply, cast, reals
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import (
    along,
    broadcast_to,
    concat,
    expand_dims,
    move_axis,
    narrow,
    pad,
    places,
    reshape,
    split,
)

# Rotary embeddings


def rotary_embedding(layer: Layer) -> Node:
    x, positions, cosines, sines = layer.inputs(4)
    if layer.flag("is_packed_batching") or layer.real("scale", 1.0) != 1:
        raise UnsupportedError("packed batches and a scale are not supported")
    if x.rank not in (3, 4) or cosines.rank != 2 or cosines.shape[1] == 0:
        raise ModelError(f"cosines {cosines.type} do not suit an input of {x.type}")
    count, width = layer.integer("num_heads", 0), layer.integer("rotary_embedding_dim", 0)
    if x.rank == 4:
        heads = reals(x)
    else:
        heads = split_heads(reals(x), count if width and count else x.shape[-1] // (2 * cosines.shape[1]))
    if positions.rank < 2:
        positions = add(reshape(cast(positions, INT64), [1, 1]), places(heads.shape[2], 1, 2))
    require_equal(2 * cosines.shape[1], width or heads.shape[-1], "tables for {} features cannot turn {}")
    result = _rotated(heads, positions, cosines, sines, is_interleaved=layer.flag("interleaved"))
    return cast(result if x.rank == 4 else join_heads(result), x.dtype)


def _rotated(x: Node, positions: Node, cosines: Node, sines: Node, *, is_interleaved: bool) -> Node:
    """Turns the first features of `[batch, heads, sequence, features]` in pairs, by the tables' rows at `positions`."""
    if not positions.rank == cosines.rank == sines.rank == 2:
        raise ModelError("the positions, cosines and sines must be matrices")
    require_equal(positions.shape[1], x.shape[2], "{} positions do not suit a sequence of {}")
    pairs, front = cosines.shape[1], x.shape[:-1]
    turning, still = split(x, -1, [2 * pairs, x.shape[-1] - 2 * pairs])
    axis = -1 if is_interleaved else -2
    paired = reshape(turning, (*front, *((pairs, 2) if is_interleaved else (2, pairs))))
    # A negative position would count from the end, so it is sent out of range, for the gather to report.
    rows = apply(lambda at, end: scalar.select(at < 0, end, at), cast(positions, INT64), size_scalar(cosines.shape[0]))
    angles = [expand_dims(reals(gather(table, rows)), [1, axis]) for table in (cosines, sines)]
    operands = *split(paired, axis, [1, 1]), *angles
    first = apply(lambda a, b, cosine, sine: a * cosine - b * sine, *operands)
    second = apply(lambda a, b, cosine, sine: b * cosine + a * sine, *operands)
    return concat([reshape(concat([first, second], axis), turning.shape), still], -1)


# Attention


def group_query_attention(layer: Layer) -> list[Node]:
    """Lower GroupQueryAttention.

    Each sequence of the batch has a length of its own, and its new keys and values follow its own past.
    """
    _require_plain_cache(layer)
    queries, keys, values = _heads(layer)
    batch, _, steps, _ = queries.shape
    lengths = apply(lambda last: last + 1, reshape(cast(layer.input(5), INT64), [batch, 1]))
    # A prompt may be padded on the right, and so be longer than its sequence.
    starts = apply(lambda length, count: functions.maximum(length - count, 0), lengths, size_scalar(steps))
    positions = add(starts, places(steps, 1, 2))
    (longest,) = sizes_in(reshape(layer.input(6), ()))
    require_at_most(steps, longest, "{} new tokens exceed the total length, {}")
    queries, keys = (_embedded(layer, each, positions, longest) for each in (queries, keys))
    keys, values = (
        _cached(layer.optional(position), new, starts, longest) for position, new in ((3, keys), (4, values))
    )
    scores = _scores(layer, queries, keys, longest)
    is_seen = _seen(layer, keys.shape[2], positions, lengths)
    weights = _weights(layer, apply(scalar.select, is_seen, scores, constant(np.finfo(scores.dtype).min)))
    mixed = _grouped_product(weights, values)
    return [cast(each, layer.input().dtype) for each in (join_heads(mixed), keys, values)]


def _require_plain_cache(layer: Layer) -> None:
    for name in ("k_quant_type", "v_quant_type"):
        layer.choice(name, "NONE")
    layer.disregard("kv_cache_bit_width", "qk_norm_epsilon")  # they concern only inputs that are refused
    if layer.flag("sliding_window_cache") or layer.flag("qk_output") or not layer.flag("causal", True):
        raise UnsupportedError("sliding_window_cache, qk_output and attention that is not causal are not supported")


def _heads(layer: Layer) -> list[Node]:
    """The queries, keys and values, which may come packed in the first input."""
    heads, shared = layer.integer("num_heads"), layer.integer("kv_num_heads")
    if min(heads, shared) < 1 or heads % shared:
        raise ModelError(f"{heads} heads of queries cannot share {shared} heads of keys")
    counts = [heads, shared, shared]
    if not layer.is_given(1):
        return split(split_heads(reals(layer.input()), sum(counts)), 1, counts)
    parts = [split_heads(reals(x), count) for x, count in zip(layer.inputs(3), counts, strict=True)]
    for part in parts[1:]:
        require_equal(part.shape[2], parts[0].shape[2], "{} keys or values do not suit {} queries")
    return parts


def _embedded(layer: Layer, x: Node, positions: Node, longest: Dim) -> Node:
    (cosines, sines, given), is_interleaved = map(layer.optional, (7, 8, 9)), layer.flag("rotary_interleaved")
    if not layer.flag("do_rotary"):
        return x
    if cosines is None or sines is None:
        raise ModelError("do_rotary needs tables of cosines and sines")
    if given is not None:
        # A prompt with no past is defined to count on from the very first of the given positions.
        given, steps = cast(given, INT64), x.shape[2]
        counted = add(narrow(reshape(given, [given.size]), 0, 0, 1), places(steps, 1, 2))
        is_prompt = apply(functions.equal, size_scalar(steps), size_scalar(longest))
        positions = apply(scalar.select, is_prompt, counted, given)
    return _rotated(x, positions, cosines, sines, is_interleaved=is_interleaved)


def _cached(past: Node | None, new: Node, starts: Node, longest: Dim) -> Node:
    """Return the next key or value cache.

    Each sequence has its first `starts` rows of the past, then the new rows, then zeros to fill the cache.
    """
    rows = new if past is None else concat([reals(past), new], 2)
    steps = new.shape[2]
    old = rows.shape[2] - steps

    def source(row: Expr, start: Expr, steps: Expr, old: Expr, room: Expr) -> Expr:
        place = scalar.select(row < start, row, old + functions.minimum(row - start, steps))
        # A length that the past or the cache cannot hold is sent out of range, for the gather to report.
        return scalar.select((start > old) | (start + steps > room), old + steps + 1, place)

    room = dims.maximum(longest, old)
    sources = apply(source, places(room, 1, 2), starts, *map(size_scalar, (steps, old, room)))
    return gather(pad(rows, [0] * 4, [0, 0, 1, 0]), sources, 2, batch_rank=1)


def _grouped_product(x: Node, shared: Node) -> Node:
    """Multiply each head by its group's matrix.

    The heads that share a matrix become further rows, so that it need not be repeated.
    """
    (batch, heads, steps, depth), groups = x.shape, shared.shape[1]
    product = linear.matmul(reshape(x, (batch, groups, heads // groups * steps, depth)), shared)
    return reshape(product, (batch, heads, steps, shared.shape[-1]))


def _scores(layer: Layer, queries: Node, keys: Node, longest: Dim) -> Node:
    scores = scaled(layer, _grouped_product(queries, move_axis(keys, -1, -2)), queries.shape[-1])
    if (cap := layer.real("softcap", 0.0)) > 0:
        scores = apply(lambda score: scalar.call("tanh", score / cap) * cap, scores)
    if (bias := layer.optional(10)) is None:
        return scores
    if not bias.rank:
        raise ModelError("the bias must have an axis for the keys")
    require_at_most(longest, bias.shape[-1], "{} keys need more biases than {}")
    return with_bias(scores, pad(bias, [0] * bias.rank, [*[0] * (bias.rank - 1), keys.shape[2] - bias.shape[-1]]))


def _seen(layer: Layer, count: Dim, positions: Node, lengths: Node) -> Node:
    """Return which keys each query sees.

    A query sees the keys of its sequence up to its own, or only the last few of those.
    """
    window = layer.integer("local_window_size", -1)

    def sees(key: Expr, query: Expr, length: Expr) -> Expr:
        is_earlier = (key <= query) & (key < length)
        return is_earlier & (key > query - window) if window >= 0 else is_earlier

    return apply(sees, places(count), *(expand_dims(x, [1, 3]) for x in (positions, lengths)))


def _weights(layer: Layer, scores: Node) -> Node:
    """Turn scores into attention's weights.

    A sink is one more score for each head, which takes its share of the weight and has no value.
    """
    sinks, is_smooth = layer.optional(11), layer.integer("smooth_softmax", 0) == 1
    if sinks is None and not is_smooth:
        return reduction.softmax(scores, -1)
    extra = constant(0, scores.dtype) if sinks is None else along(reals(sinks), 1, 4)
    extended = concat([scores, broadcast_to(extra, (*scores.shape[:-1], 1))], -1)
    return narrow(reduction.softmax(extended, -1), -1, 0, scores.shape[-1])


LOWERINGS: dict[str, Lowering] = {
    "GroupQueryAttention": group_query_attention,
    "RotaryEmbedding": rotary_embedding,
}
