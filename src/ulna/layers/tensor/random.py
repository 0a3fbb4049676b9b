"""Random numbers. Two Host nodes draw the bits, and ordinary kernels shape them, so a seed serves every backend."""

from __future__ import annotations

import math

from ulna.errors import ModelError
from ulna.ir import dims, ops, scalar
from ulna.ir.dims import Dim, Shape
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import FLOAT32, INT32, INT64, UINT32, UINT64, DType
from ulna.ir.types import TensorType
from ulna.layers.builder import constant, emit, require_at_most, size_scalar
from ulna.layers.tensor.elementwise import apply, cast, widened
from ulna.layers.tensor.movement import expand_dims, narrow, reshape, split
from ulna.layers.tensor.ordering import cumulate
from ulna.layers.tensor.reduction import reduce


def uniform(shape: Shape, seed: int | None) -> Node:
    """Draw float32 from 0 up to 1."""
    return apply(_fraction, _first_of(_pairs_of_words(dims.product(shape), seed), shape))


def normal(shape: Shape, seed: int | None) -> Node:
    """Draw standard normal float32 by Box and Muller's method, in which two words give a radius and an angle."""

    def coordinate(first: Expr, second: Expr, phase: Expr) -> Expr:
        radius = scalar.call("sqrt", -2 * scalar.call("log", functions.maximum(_fraction(first), 1e-7)))
        return radius * scalar.call("sin", (_fraction(second) + phase) * math.tau)

    words = split(_pairs_of_words(dims.product(shape), seed), 1, [1, 1])
    return _first_of(apply(coordinate, *words, constant([[0, 0.25]], FLOAT32)), shape)


def classes(logits: Node, count: Dim, seed: int | None, dtype: DType) -> Node:
    """Draw `count` classes for each row of logits. A class whose logit is not finite is never drawn."""
    if dtype not in (INT32, INT64):
        raise ModelError(f"the result must be int32 or int64, not {dtype}")
    batch, choices = logits.shape
    require_at_most(1, choices, "there must be at least {} class, not {}")
    logits = apply(lambda x: scalar.select(abs(x) < math.inf, x, -math.inf), widened(logits))
    weights = apply(lambda x, top: scalar.call("exp", x - top), logits, reduce("max", logits, [1]))
    totals = expand_dims(cumulate("add", weights, 1), [1])
    # LiteRT spends two words on a draw, and then skips far ahead as TensorFlow does.
    words = _pairs_of_words(2 * batch * count, seed, advance=batch * dims.ceil_div(count, 4) * 2048)
    fractions = apply(lambda high, low: _fraction((high << 3) | (low >> 29)), *split(words, 1, [1, 1]))
    passed = apply(
        lambda total, share, whole: scalar.cast(total <= scalar.cast(share, whole.dtype) * whole, INT32),
        totals,
        _first_of(fractions, (batch, count, 1)),
        narrow(totals, 2, choices - 1, 1),
    )
    return cast(reduce("add", passed, [2], keep_axes=False), dtype)


def _pairs_of_words(count: Dim, seed: int | None, advance: Dim | None = None) -> Node:
    """Draw at least `count` uint32, in rows of two. The next run starts after them, or `advance` blocks later."""
    blocks = dims.ceil_div(count, 4)
    draw = emit(ops.Host("next_draw", TensorType(UINT64, (3,)), {"seed": seed}), size_scalar(advance or blocks))
    words = emit(ops.Host("philox", TensorType(UINT32, (blocks, 4))), draw, size_scalar(blocks))
    return reshape(words, (2 * blocks, 2))


def _fraction(word: Expr) -> Expr:
    """Turn the low 23 bits of a word into a number from 0 up to 1."""
    return scalar.cast(scalar.bitcast(word & (2**23 - 1), INT32), FLOAT32) * 2**-23


def _first_of(x: Node, shape: Shape) -> Node:
    """Fill a shape with the first elements of a tensor."""
    return reshape(narrow(reshape(x, [x.size]), 0, 0, dims.product(shape)), shape)
