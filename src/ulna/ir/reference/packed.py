"""Products with packed weights, and the rounding of activations that may come before them."""

from __future__ import annotations

import numpy as np

from ulna.ir import ops, packing
from ulna.ir.reference import sums
from ulna.ir.scalar.dtypes import FLOAT32, Array

LEAST_ROUNDED = 2.0**-120
"""A block of smaller activations is rounded to zeros, since the reciprocal of its scale would overflow."""

RUN = 32
"""A product with rounded activations sums at most so many terms as integers, before it scales them."""


def unpack(op: ops.Unpack, codes: Array, scales: Array, zero_points: Array) -> Array:
    reals = packing.bit_fields(codes, op.bits).astype(FLOAT32)
    reals -= zero_points[..., None]
    reals *= scales[..., None]
    return reals.reshape(len(codes), -1)[:, : op.depth]


def matmul(op: ops.PackedMatMul, a: Array, words: Array) -> Array:
    layout = op.layout
    centred, scales = packing.unpacked(layout, words)
    if not op.rounds:
        return sums.matmul(ops.MatMul(), a, (centred * scales[..., None]).reshape(layout.columns, -1).T)
    blocks = a.reshape(len(a), layout.blocks, layout.block)
    largest = np.abs(blocks).max(-1, keepdims=True)
    integers = np.rint(blocks * np.where(largest >= LEAST_ROUNDED, 127 / largest, 0))
    units = largest / 127 + (largest - largest)  # NaN for a block that is not finite
    total = np.zeros((len(a), layout.columns), FLOAT32)
    for block in range(layout.blocks):
        for start in range(0, layout.block, RUN):
            run = slice(start, start + RUN)
            exact = sums.matmul(ops.MatMul(), integers[:, block, run], centred[:, block, run].T)
            total += exact * (units[:, block] * scales[:, block])
    return total
