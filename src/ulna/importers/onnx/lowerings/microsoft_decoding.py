"""The operators of `com.microsoft` for language models that decode step by step, with a cache of keys and values."""

from __future__ import annotations

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.importers.onnx.lowerings.microsoft_attention import join_heads, scaled, split_heads
from ulna.ir import dims, ops, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Check, Node
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import INT64
from ulna.layers.builder import constant, emit, require, require_at_most, require_equal, size_scalar, sizes_in
from ulna.layers.nn.attention import attend
from ulna.layers.tensor.elementwise import add, apply, cast, reals
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import (
    along,
    concat,
    expand_dims,
    narrow,
    pad,
    places,
    reshape,
    split,
    take_ranges,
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
    steps = [-1 if each == paired.rank + axis else 1 for each in range(paired.rank)]
    partners = take_ranges(paired, [int(step < 0) for step in steps], steps, paired.shape)
    signs = along(constant([-1, 1], x.dtype), axis, paired.rank)
    turned = apply(lambda a, b, sign, cosine, sine: a * cosine + b * (sign * sine), paired, partners, signs, *angles)
    return concat([reshape(turned, turning.shape), still], -1)


# Attention


def group_query_attention(layer: Layer) -> list[Node]:
    """Lower GroupQueryAttention.

    Each sequence of the batch has a length of its own, and its new keys and values follow its own past. If there are
    none, as in a layer that borrows another's cache, the past has the queries' keys already.
    """
    _require_plain_cache(layer)
    queries, keys, values = _heads(layer)
    (batch, _, steps, _), added = queries.shape, keys.shape[2]
    lengths = apply(lambda last: last + 1, reshape(cast(layer.input(5), INT64), [batch, 1]))
    # A prompt may be padded on the right, and so be longer than its sequence.
    first, starts = (
        apply(lambda length, count: functions.maximum(length - count, 0), lengths, size_scalar(count))
        for count in (steps, added)
    )
    positions = add(first, places(steps, 1, 2))
    (longest,) = sizes_in(reshape(layer.input(6), ()))
    require_at_most(steps, longest, "{} new tokens exceed the total length, {}")
    dtype = layer.input().dtype
    queries, keys = (_embedded(layer, each, positions, longest) for each in (queries, keys))
    keys, values = (
        _cached(layer.optional(position), cast(new, dtype), starts, longest)
        for position, new in ((3, keys), (4, values))
    )
    mixed = _mixed(layer, queries, keys, values, expand_dims(positions, [1, 3]), expand_dims(lengths, [1, 3]), longest)
    joined = reshape(mixed, (batch, steps, mixed.shape[2] * mixed.shape[3]))
    return [cast(joined, dtype), keys, values]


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
    steps, added = parts[0].shape[2], parts[1].shape[2]
    require_equal(parts[2].shape[2], added, "{} values do not suit {} keys")
    require(Check(added, steps, True, "{} keys and values do not suit {} queries", when=added))
    return parts


def _embedded(layer: Layer, x: Node, positions: Node, longest: Dim) -> Node:
    (cosines, sines, given), is_interleaved = map(layer.optional, (7, 8, 9)), layer.flag("rotary_interleaved")
    if not layer.flag("do_rotary"):
        return x
    if cosines is None or sines is None:
        raise ModelError("do_rotary needs tables of cosines and sines")
    if given is not None:
        # A prompt with no past is defined to count on from the very first of the given positions.
        given, steps = cast(given, INT64), positions.shape[1]
        counted = add(narrow(reshape(given, [given.size]), 0, 0, 1), places(steps, 1, 2))
        is_prompt = apply(functions.equal, size_scalar(steps), size_scalar(longest))
        positions = apply(scalar.select, is_prompt, counted, given)
    return _rotated(x, narrow(positions, 1, 0, x.shape[2]), cosines, sines, is_interleaved=is_interleaved)


def _cached(past: Node | None, new: Node, starts: Node, longest: Dim) -> Node:
    """Return the next key or value cache."""
    batch, groups, _, features = new.shape
    past = narrow(new, 2, 0, 0) if past is None else past
    if past.rank != 4 or past.dtype != new.dtype:
        raise ModelError(f"a past of {past.type} does not suit new rows of {new.type}")
    for axis, size in ((0, batch), (1, groups), (3, features)):
        require_equal(past.shape[axis], size, f"the past has size {{}} on axis {axis}, but the new rows have {{}}")
    return emit(ops.Append(dims.maximum(longest, past.shape[2])), past, new, starts)


def _mixed(layer: Layer, queries: Node, keys: Node, values: Node, positions: Node, lengths: Node, longest: Dim) -> Node:
    """Let each query attend to the keys of its sequence up to its own, or only to the last few of those."""
    window, cap = layer.integer("local_window_size", -1), layer.real("softcap", 0.0)
    operands = [scaled(layer, constant(1, queries.dtype), queries.shape[-1])]
    if (bias := layer.optional(10)) is not None:
        if not bias.rank:
            raise ModelError("the bias must have an axis for the keys")
        require_at_most(longest, bias.shape[-1], "{} keys need more biases than {}")
        operands.append(pad(reals(bias), [0] * bias.rank, [*[0] * (bias.rank - 1), keys.shape[2] - bias.shape[-1]]))

    def score(dot: Expr, scale: Expr, *biases: Expr) -> Expr:
        return sum(biases, start=scalar.call("tanh", dot * scale / cap) * cap if cap > 0 else dot * scale)

    sinks, is_smooth = layer.optional(11), layer.integer("smooth_softmax", 0) == 1
    return attend(
        queries,
        reals(keys),
        reals(values),
        score,
        operands,
        first=apply(lambda query: query - (window - 1), positions) if window >= 0 else None,
        stop=apply(lambda query, length: functions.minimum(query + 1, length), positions, lengths),
        sinks=along(reals(sinks), 1, 4) if sinks else constant(0, queries.dtype) if is_smooth else None,
    )


LOWERINGS: dict[str, Lowering] = {
    "GroupQueryAttention": group_query_attention,
    "RotaryEmbedding": rotary_embedding,
}
