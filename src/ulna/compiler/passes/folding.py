"""Folds the neighbours of convolutions and matrix products into them: padding before, and batch norms after."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ulna.compiler.passes.rewriting import IsShared, as_binary, reapply, rewrite
from ulna.ir import dims, ops
from ulna.ir.graph import Graph, Node
from ulna.ir.reference.sums import identity
from ulna.ir.scalar.dtypes import BYTES, FLOAT32
from ulna.layers.builder import constant, crediting
from ulna.layers.nn.weights import has_exact_output, is_ordinary
from ulna.layers.tensor import elementwise

_EXACT_BITS = 16
"""Weights of so few significant bits have exact products with bytes."""

_LEAST_SCALE = 2.0**-24
"""Far below the factors of the published models' batch norms, which go down to 4e-5."""


def fold_pads(graph: Graph) -> Graph:
    return rewrite(graph, _fold_pad)


def _fold_pad(node: Node, _: IsShared) -> Node | None:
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
    # A window that becomes a fold reads the nearest element in place of its padding, so there must be one.
    is_fold = isinstance(op, ops.Pool) or x.dtype not in (FLOAT32, *BYTES)
    if any(dims.bounds(length)[0 if is_fold else 1] == 0 for length in x.shape[1:-1]):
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


def fold_scales(graph: Graph) -> Graph:
    """Moves a run of per-channel scales and shifts after a product into its weights and one bias.

    That rounds them anew, so it is done only to trained weights, with constants of ordinary size. The rest stay as the
    model has them, and become the product's epilogue.
    """
    return rewrite(graph, _fold_scale)


def _with_channel_constant(node: Node) -> tuple[str, Node, Node] | None:
    """The operation, tensor and constant of a Map by one number for each channel. A difference comes back as a sum."""
    match as_binary(node):
        case (operation, x, other) if other.array is not None and node.dtype == FLOAT32 and x.shape == node.shape:
            if set(other.shape[:-1]) <= {1} and is_ordinary(other.array):
                return ("add", x, constant(-other.array)) if operation == "sub" else (operation, x, other)
    return None


def _fold_scale(node: Node, is_shared: IsShared) -> Node | None:
    found = _with_channel_constant(node)
    if found is None or is_shared(found[1]):
        return None
    operation, x, amount = found
    product, bias = x, None
    match _with_channel_constant(x):
        case ("add", inner, inner_bias) if not is_shared(inner):
            product, bias = inner, inner_bias
    is_scale = operation in ("mul", "div")
    if not (isinstance(product.op, ops.Conv | ops.MatMul) and (is_scale or (operation == "add" and bias is not None))):
        return None
    source, weights = product.inputs
    if weights.array is None or has_exact_output(weights.array, _EXACT_BITS):
        return None
    if is_scale:
        weights = elementwise.call(operation, weights, amount)
        if not _keeps_range(weights, amount):
            return None
        product = reapply(product, source, weights)
    if bias is None:
        return product
    bias = elementwise.call(operation, bias, amount)
    with crediting(x.sources):
        return elementwise.add(product, bias) if bias.array is not None and is_ordinary(bias.array) else None


def _keeps_range(weights: Node, amount: Node) -> bool:
    """Whether weights that were scaled by `amount` are still far from overflow and from underflow."""
    assert amount.array is not None
    if weights.array is None or np.any((amount.array != 0) & (np.abs(amount.array) < _LEAST_SCALE)):
        return False
    ends = np.array([weights.array.min(initial=0), weights.array.max(initial=0)])
    return is_ordinary(ends) and bool(np.abs(ends).max() >= _LEAST_SCALE)
