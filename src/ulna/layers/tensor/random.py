"""Random numbers. Two Host nodes draw the bits, and ordinary kernels shape them, so a seed serves every backend."""

from __future__ import annotations

import math

from ulna.ir import dims, ops, scalar
from ulna.ir.dims import Dim, Shape
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import FLOAT32, INT32, UINT32, UINT64
from ulna.ir.types import TensorType
from ulna.layers.builder import constant, emit, size_scalar
from ulna.layers.tensor.elementwise import apply
from ulna.layers.tensor.movement import narrow, reshape, split


def uniform(shape: Shape, seed: int | None) -> Node:
    """Draw float32 from 0 up to 1."""
    return apply(fraction, first_of(pairs_of_words(dims.product(shape), seed), shape))


def normal(shape: Shape, seed: int | None) -> Node:
    """Draw standard normal float32 by Box and Muller's method, in which two words give a radius and an angle."""

    def coordinate(first: Expr, second: Expr, phase: Expr) -> Expr:
        radius = scalar.call("sqrt", -2 * scalar.call("log", functions.maximum(fraction(first), 1e-7)))
        return radius * scalar.call("sin", (fraction(second) + phase) * math.tau)

    words = split(pairs_of_words(dims.product(shape), seed), 1, [1, 1])
    return first_of(apply(coordinate, *words, constant([[0, 0.25]], FLOAT32)), shape)


def pairs_of_words(count: Dim, seed: int | None, advance: Dim | None = None) -> Node:
    """Draw at least `count` uint32, in rows of two. The next run starts after them, or `advance` blocks later."""
    blocks = dims.ceil_div(count, 4)
    draw = emit(ops.Host("next_draw", TensorType(UINT64, (3,)), {"seed": seed}), size_scalar(advance or blocks))
    words = emit(ops.Host("philox", TensorType(UINT32, (blocks, 4))), draw, size_scalar(blocks))
    return reshape(words, (2 * blocks, 2))


def fraction(word: Expr) -> Expr:
    """Turn the low 23 bits of a word into a number from 0 up to 1."""
    return scalar.cast(scalar.bitcast(word & (2**23 - 1), INT32), FLOAT32) * 2**-23


def first_of(x: Node, shape: Shape) -> Node:
    """Fill a shape with the first elements of a tensor."""
    return reshape(narrow(reshape(x, [x.size]), 0, 0, dims.product(shape)), shape)
