"""Lets convolutions and matrix products absorb their neighbours: padding before, and batch norms after."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ulna.ir import ops
from ulna.ir.graph import Graph, Node
from ulna.layers import elementwise
from ulna.layers.builder import crediting
from ulna.passes.rewriting import IsShared, as_binary, reapply, rewrite
from ulna.reference.sums import identity
from ulna.scalar.dtypes import is_float


def absorb_pads(graph: Graph) -> Graph:
    return rewrite(graph, _absorb_pad)


def _absorb_pad(node: Node, _: IsShared) -> Node | None:
    op = node.op
    if not isinstance(op, ops.Conv | ops.Pool):
        return None
    padded = _with_padding_last(node.inputs[0])
    if not isinstance(pad := padded.op, ops.Pad):
        return None
    x, fill = padded.inputs
    neutral = op.zero_point if isinstance(op, ops.Conv) else identity(op.kind, x.dtype)
    if fill.array != neutral or {pad.before[0], pad.after[0], pad.before[-1], pad.after[-1]} != {0}:
        return None
    before = tuple(a + b for a, b in zip(op.window.before, pad.before[1:-1], strict=True))
    return reapply(node, x, *node.inputs[1:], op=replace(op, window=replace(op.window, before=before)))


def _with_padding_last(x: Node) -> Node:
    """Where an ONNX model pads its input, the transpose to channels last stands between the padding and the window."""
    if not (isinstance(x.op, ops.Transpose) and isinstance(pad := x.inputs[0].op, ops.Pad)):
        return x
    before, after = (tuple(side[axis] for axis in x.op.order) for side in (pad.before, pad.after))
    inner, fill = x.inputs[0].inputs
    return reapply(x.inputs[0], reapply(x, inner), fill, op=ops.Pad(before, after))


def absorb_scales(graph: Graph) -> Graph:
    """Any run of per-channel scales and shifts after a product ends up in its weights and one bias."""
    return rewrite(graph, _absorb_scale)


def _with_channel_constant(node: Node) -> tuple[str, Node, Node] | None:
    match as_binary(node):
        case (operation, x, other) if other.array is not None and is_float(node.dtype) and x.shape == node.shape:
            if set(other.shape[:-1]) <= {1} and np.isfinite(other.array).all():
                return operation, x, other
    return None


def _absorb_scale(node: Node, is_shared: IsShared) -> Node | None:
    found = _with_channel_constant(node)
    if found is None or is_shared(found[1]):
        return None
    operation, x, amount = found
    product, bias = x, None
    match _with_channel_constant(x):
        case ("add", inner, inner_bias) if not is_shared(inner):
            product, bias = inner, inner_bias
    if not isinstance(product.op, ops.Conv | ops.MatMul) or product.inputs[1].array is None:
        return None
    if operation == "mul" or (operation == "div" and np.all(amount.array != 0)):
        product = reapply(product, product.inputs[0], elementwise.call(operation, product.inputs[1], amount))
        if bias is None:
            return product
    elif operation not in ("add", "sub") or bias is None:
        return None
    with crediting(x.sources):
        return elementwise.add(product, elementwise.call(operation, bias, amount))
