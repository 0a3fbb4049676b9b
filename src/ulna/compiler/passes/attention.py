"""Finds `ops.Attention` where a file spells it as products round a softmax, or spells it out for other backends."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ulna.compiler.passes.rewriting import VIEWS, IsShared, as_binary, is_cast, is_weight, reapply, rewrite
from ulna.ir import dims, ops, scalar
from ulna.ir.dims import Shape
from ulna.ir.graph import Graph, Node
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import BOOL, FLOAT32, is_half
from ulna.layers.builder import constant, crediting, emit, size_scalar
from ulna.layers.nn.attention import has_kernel, spelled_out
from ulna.layers.tensor.elementwise import apply, multiply
from ulna.layers.tensor.movement import broadcast_to, move_axis, places, reshape, with_rank
from ulna.layers.tensor.reduction import reduce

_MOST_STEPS = 16
"""Between the first product and the softmax."""

_HIDDEN, _VISIBLE = -1e38, -1e30
"""A mask that takes a key's score below the first, while another's stays above the second, leaves it no weight."""


def spell_out_attention(graph: Graph) -> Graph:
    def expand(node: Node, _: IsShared) -> Node | None:
        return spelled_out(node.op, *node.inputs) if isinstance(node.op, ops.Attention) else None

    return rewrite(graph, expand) if any(isinstance(node.op, ops.Attention) for node in graph.nodes) else graph


def find_attention(graph: Graph) -> Graph:
    def find(node: Node, is_shared: IsShared) -> Node | None:
        return (
            _with_halves(node.op, *node.inputs) if isinstance(node.op, ops.Attention) else _attention(node, is_shared)
        )

    return (
        rewrite(graph, find) if any(isinstance(node.op, ops.Softmax | ops.Attention) for node in graph.nodes) else graph
    )


class _Scores(NamedTuple):
    """The way from a product to a softmax: its nodes, with the product first, and the tensors that join it."""

    path: list[Node]
    expr: Expr
    operands: list[Node]


def _attention(node: Node, is_shared: IsShared) -> Node | None:
    if not (isinstance(node.op, ops.MatMul) and node.dtype == FLOAT32 and node.rank <= 4):
        return None
    (weights, values), after = node.inputs, []
    while _regroups(weights) and not is_shared(weights):
        after.append(weights)
        weights = weights.inputs[0]
    softmax, idle = _without_guard(weights, is_shared)
    if (
        softmax.op != ops.Softmax(softmax.rank - 1)
        or softmax.rank > 4
        or is_shared(weights)
        or (idle and is_shared(softmax))
    ):
        return None
    scores = _scores(softmax.inputs[0], is_shared, _MOST_STEPS)
    if scores is None or is_weight(values) or is_weight(scores.path[0].inputs[1]):
        return None  # weights are better read once by many rows
    fronts = {each.shape[:2] for each in (*scores.path, *after, node) if each.rank == 4}
    if len(fronts) > 1 or (node.rank < 4 and dims.product(node.shape[:-2]) != dims.product(softmax.shape[:-2])):
        return None
    front = fronts.pop() if fronts else (dims.product(node.shape[:-2]), 1)
    with crediting(node.sources.union(*(each.sources for each in (*scores.path, softmax, weights, *after)))):
        result = _composite(front, scores, values, idle, drops_nan=softmax is not weights and not idle)
        return result and reshape(move_axis(result, 1, 2), node.shape)


def _composite(front: Shape, scores: _Scores, values: Node, idle: Node | None, *, drops_nan: bool) -> Node | None:
    queries, keys = _with_factor_on_queries(*scores.path[0].inputs)
    queries, keys, values = (_in_heads(each, front) for each in (queries, move_axis(keys, -1, -2), values))
    shared = [_without_repeats(each) for each in (keys, values)]
    keys, values = shared if shared[0].shape[1] == shared[1].shape[1] else (keys, values)
    groups = front[1] if keys.shape[1] != values.shape[1] else keys.shape[1]
    queries, keys, values = (
        _filled(x, (front[0], heads)) for x, heads in ((queries, front[1]), (keys, groups), (values, groups))
    )
    if not has_kernel(queries, keys, values):
        return None
    operands = [_in_heads(each, front) for each in scores.operands]
    stop = _last_visible(scores.expr, operands) or with_rank(size_scalar(keys.shape[2]), 4)
    if idle:
        stop = apply(lambda is_idle, end: scalar.select(is_idle, 0, end), _in_heads(idle, front), stop)
    first, sinks = (with_rank(constant(number, each.dtype), 4) for number, each in ((0, stop), (-math.inf, queries)))
    return _with_halves(ops.Attention(scores.expr, drops_nan), queries, keys, values, first, stop, sinks, *operands)


def _regroups(node: Node) -> bool:
    """Tell whether a node only joins the batch and the heads, or parts them."""
    if not isinstance(node.op, ops.Reshape):
        return False
    return {node.rank, node.inputs[0].rank} <= {3, 4} and node.shape[-2:] == node.inputs[0].shape[-2:]


def _parts_windows(node: Node) -> bool:
    """Tell whether a node only parts the batch into pictures and their windows, or joins those."""
    if not isinstance(node.op, ops.Reshape):
        return False
    return {node.rank, node.inputs[0].rank} == {4, 5} and node.shape[-3:] == node.inputs[0].shape[-3:]


def _with_windows_in_batch(operand: Node, scores: Node) -> Node:
    if scores.rank < 5:
        return operand
    front = (1, 1) if operand.shape[:2] == (1, 1) else scores.shape[:2]
    return reshape(broadcast_to(operand, (*front, *operand.shape[2:])), (dims.product(front), *operand.shape[2:]))


def _without_guard(node: Node, is_shared: IsShared) -> tuple[Node, Node | None]:
    """See through `where(test, 0, x)`, which files write for rows that are wholly masked.

    The test is `isnan(x)`, or else a flag for each row. Returns `x`, and the flags if there are any.
    """
    if node.op == ops.Map(scalar.select(scalar.operand(0, BOOL), 0, scalar.operand(1, FLOAT32))):
        test, x = node.inputs
        if test.op == ops.Map(functions.is_nan(scalar.operand(0, FLOAT32))) and test.inputs == (x,):
            return node if is_shared(test) else x, None
        if test.shape[-1:] == (1,) and x.shape == node.shape:
            return x, test
    return node, None


def _scores(node: Node, is_shared: IsShared, steps: int) -> _Scores | None:
    if is_shared(node) or not steps or node.rank > 5:
        return None
    if isinstance(node.op, ops.MatMul):
        return _Scores([node], scalar.operand(0, FLOAT32), []) if node.dtype == FLOAT32 and node.rank < 5 else None
    for x in node.inputs if isinstance(node.op, ops.Map) or _regroups(node) or _parts_windows(node) else ():
        if x.size != node.size or (before := _scores(x, is_shared, steps - 1)) is None:
            continue
        if not isinstance(node.op, ops.Map):
            return before._replace(path=[*before.path, node])
        joining = {each: _with_windows_in_batch(each, node) for each in node.inputs if each is not x}
        operands = list(dict.fromkeys([*before.operands, *joining.values()]))
        places = {each: scalar.operand(1 + operands.index(joining[each]), each.dtype) for each in joining}
        elements = [places.get(each, before.expr) for each in node.inputs]
        return _Scores([*before.path, node], scalar.substitute(node.op.expr, elements), operands)
    return None


# Queries, keys and values


def _in_heads(x: Node, front: Shape) -> Node:
    return with_rank(x, 4) if x.rank == 4 or set(x.shape[:-2]) <= {1} else reshape(x, (*front, *x.shape[-2:]))


def _filled(x: Node, front: Shape) -> Node:
    """Repeat `x` along those of its first two axes that a product would broadcast."""
    return broadcast_to(
        x, (*(new if old == 1 else old for old, new in zip(x.shape, front, strict=False)), *x.shape[2:])
    )


def _beneath_moves(x: Node, change: Callable[[Node], Node]) -> Node:
    if not isinstance(x.op, VIEWS):
        return change(x)
    inner = _beneath_moves(x.inputs[0], change)
    return x if inner is x.inputs[0] else reapply(x, inner)


def _with_halves(op: ops.Attention, queries: Node, keys: Node, values: Node, *rest: Node) -> Node:
    """Apply attention to keys and values as they were before they were widened, which would copy a whole cache."""

    def narrow(x: Node) -> Node:
        return x.inputs[0] if is_cast(x) and is_half(x.inputs[0].dtype) else x

    return emit(op, queries, _beneath_moves(keys, narrow), _beneath_moves(values, narrow), *rest)


def _with_factor_on_queries(queries: Node, keys: Node) -> tuple[Node, Node]:
    """Move a scale from the keys to the queries, since it would cost a copy of the keys, which may be a whole cache."""
    scaled = keys
    while isinstance(scaled.op, VIEWS):
        scaled = scaled.inputs[0]
    match as_binary(scaled):
        case ("mul", x, factor) if factor.array is not None and factor.size == 1 and 2**-8 < factor.array.item() <= 1:
            return _beneath_moves(queries, lambda each: multiply(each, factor)), _beneath_moves(keys, lambda _: x)
    return queries, keys


def _without_repeats(x: Node) -> Node:
    """Undo the repeating of each group's keys or values for all its heads."""
    if isinstance(x.op, ops.Broadcast) and x.shape[1] == x.inputs[0].shape[1]:
        inner = _without_repeats(x.inputs[0])
        return broadcast_to(inner, (x.shape[0], 1, *x.shape[2:]))
    if not (isinstance(x.op, ops.Reshape) and isinstance((repeated := x.inputs[0]).op, ops.Broadcast)):
        return x
    if repeated.rank != 5 or repeated.inputs[0].shape[2] != 1 or repeated.shape[1] * repeated.shape[2] != x.shape[1]:
        return x
    batch, groups, _, count, features = repeated.shape
    if count * features != x.shape[2] * x.shape[3] or features != x.shape[3]:
        return x
    once = emit(ops.Broadcast((batch, groups, 1, count, features)), repeated.inputs[0])
    return reshape(once, (x.shape[0], groups, *x.shape[2:]))


# Masks


def _last_visible(score: Expr, operands: Sequence[Node]) -> Node | None:
    """Count for each query the keys up to the last that its mask leaves, if all heads have one mask."""
    count = next((each.shape[3] for each in operands if each.shape[3] != 1), 1)
    if count == 1 or any(each.shape[1] != 1 for each in operands) or not _is_tame(score):
        return None
    mask = apply(lambda *elements: scalar.substitute(score, [scalar.literal(0, FLOAT32), *elements]), *operands)
    ends = apply(lambda x, key: scalar.select(x <= _HIDDEN, 0, key + 1), mask, places(mask.shape[3]))
    found = reduce("max", mask, [3]), reduce("max", ends, [3]), size_scalar(count)
    return apply(lambda best, end, count: scalar.select(best > _VISIBLE, end, count), *found)


def _is_tame(score: Expr) -> bool:
    """Tell whether the dot product is only scaled, capped, added to or replaced, so that it cannot undo a mask."""
    varying = {scalar.operand(0, FLOAT32)}
    for part in scalar.walk(score):
        if varying.isdisjoint(part.args):
            continue
        varying.add(part)
        is_scaled = part.op in ("mul", "div") and part.args[1].op == "literal"
        if not (is_scaled or part.op in ("add", "sub", "select", "tanh", "max")):
            return False
    return True
