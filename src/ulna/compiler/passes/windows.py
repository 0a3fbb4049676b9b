"""Restates pools and grouped convolutions in the forms that fill a CPU's vectors."""

from __future__ import annotations

import functools
import math
from collections.abc import Container
from dataclasses import replace

from ulna.compiler.passes.rewriting import IsShared, rewrite
from ulna.ir import dims, ops
from ulna.ir.dims import Shape
from ulna.ir.graph import Graph, Node
from ulna.ir.reference.sums import identity
from ulna.ir.scalar.dtypes import FLOAT32
from ulna.layers.builder import constant, emit
from ulna.layers.tensor.elementwise import add
from ulna.layers.tensor.movement import broadcast_to, move_axis, narrow, reshape

_LEAST_PLANAR_ROW = 16
"""A pool with shorter rows is quicker across its channels, even with two transposes."""

_PASS_COST = 2
"""What a tap costs in a pool that takes one axis at a time, with its share of the extra pass over memory."""

_SMALL_GROUP = 4
"""So few outputs fill half of a product's vectors at best. Fitted to AVX2."""

_LEAST_GROUPS = 4


def reshape_windows(graph: Graph) -> Graph:
    return rewrite(graph, _reshaped)


def _reshaped(node: Node, _: IsShared) -> Node | None:
    if isinstance(node.op, ops.Conv):
        return _as_depthwise(node, node.op)
    if not isinstance(op := node.op, ops.Pool):
        return None
    (x,) = node.inputs
    is_planar = x.op == ops.Transpose((0, *range(2, x.rank), 1))
    if is_planar and dims.bounds(op.window.output[-1])[1] >= _LEAST_PLANAR_ROW:
        batch, channels, *lengths = x.inputs[0].shape
        pooled = _pooled(op, reshape(x.inputs[0], (batch * channels, *lengths, 1)))
        return move_axis(reshape(pooled, (batch, channels, *op.window.output)), 1, -1)
    return _pooled(op, x) if _is_worth_splitting(op.window, x.shape) else None


def _is_worth_splitting(window: ops.Window, shape: Shape) -> bool:
    *front, last = window.size
    if shape[-1] == 1 and window.may_overhang(len(front), shape[-2]):
        return dims.bounds(window.output[-1])[1] >= _LEAST_PLANAR_ROW
    return math.prod(window.size) > _PASS_COST * (math.prod(front) * window.strides[-1] + last)


def _pooled(op: ops.Pool, x: Node) -> Node:
    """Pool the last spatial axis apart from the others, if that saves taps.

    With one channel the lanes run along that axis, so it is padded beforehand, and no vector meets an edge.
    """
    window, last = op.window, len(op.window.size) - 1
    if not _is_worth_splitting(window, x.shape):
        return emit(op, x)
    if last:
        x = emit(replace(op, window=_only(window, range(last), x.shape)), x)
    window = _only(window, [last], x.shape)
    if x.shape[-1] == 1:
        front = window.before[last]
        back = dims.maximum(window.reach(last) - front - x.shape[-2], 0)
        margins = ([*[0] * (last + 1), amount, 0] for amount in (front, back))
        x = emit(ops.Pad(*map(tuple, margins)), x, constant(identity(op.kind, x.dtype), x.dtype))
        x, window = narrow(x, -2, 0, window.reach(last)), replace(window, before=(0,) * (last + 1))
    return emit(replace(op, window=window), x)


def _only(window: ops.Window, axes: Container[int], shape: Shape) -> ops.Window:
    """Return a window that slides along these spatial axes, and leaves the others as they are."""
    own = zip(window.size, window.strides, window.dilations, window.before, window.output, strict=True)
    settings = (each if axis in axes else (1, 1, 1, 0, shape[axis + 1]) for axis, each in enumerate(own))
    return ops.Window(*zip(*settings, strict=True))


def _as_depthwise(node: Node, op: ops.Conv) -> Node | None:
    """Write a convolution with tiny groups as a sum of depthwise ones, each for one input of every group."""
    x, weights = node.inputs
    depth, outputs = weights.shape[-2:]
    assert isinstance(depth, int) and isinstance(outputs, int)
    if x.dtype != FLOAT32 or depth == 1 or op.groups < _LEAST_GROUPS or max(depth, outputs // op.groups) > _SMALL_GROUP:
        return None
    grouped = reshape(x, (*x.shape[:-1], op.groups, depth))

    def term(which: int) -> Node:
        repeated = broadcast_to(narrow(grouped, -1, which, 1), (*grouped.shape[:-1], outputs // op.groups))
        operands = reshape(repeated, (*x.shape[:-1], outputs)), narrow(weights, -2, which, 1)
        return emit(replace(op, groups=outputs), *operands)

    return functools.reduce(add, map(term, range(depth)))
