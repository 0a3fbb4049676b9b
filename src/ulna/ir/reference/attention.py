"""Attention, with all its scores at once."""

from __future__ import annotations

import numpy as np

from ulna.ir import ops, scalar
from ulna.ir.reference import sums
from ulna.ir.scalar.dtypes import FLOAT32, FLOAT64, Array


def attention(op: ops.Attention, *inputs: Array) -> Array:
    queries, keys, values, first, stop, sinks, *operands = inputs
    count = int(np.clip(stop.max(initial=0), 0, keys.shape[2]))
    keys, values = (np.repeat(each.astype(FLOAT32), queries.shape[1] // each.shape[1], 1) for each in (keys, values))
    dots, places = sums.matmul(ops.MatMul(), queries, keys.swapaxes(2, 3)), np.arange(keys.shape[2])
    is_seen = np.broadcast_to((first <= places) & (places < stop), dots.shape)
    scores = np.where(is_seen, scalar.evaluate(op.score, [dots, *operands]), -np.inf)
    top = np.maximum(scores.max(-1, keepdims=True, initial=-np.inf), sinks)
    powers = np.exp(scores - top)
    weights = (powers / (powers.sum(-1, FLOAT64, keepdims=True) + np.exp(sinks - top))).astype(FLOAT32)
    is_idle = ~is_seen.any(-1, keepdims=True) | (op.drops_nan & np.isnan(weights).any(-1, keepdims=True))
    mixed = sums.matmul(ops.MatMul(), weights[..., :count], values[:, :, :count])
    return np.where(is_idle, FLOAT32.type(0), mixed).swapaxes(1, 2)
