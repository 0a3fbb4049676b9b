"""Random numbers. CpuRef draws the bits, and kernels shape them. Each run goes on where the last one stopped."""

from __future__ import annotations

import math

from ulna.errors import ModelError
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.options import RandomOptions
from ulna.ir import dims, ops, scalar
from ulna.ir.dims import Dim, Shape
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import FLOAT32, INT32, INT64, UINT32
from ulna.ir.types import TensorType
from ulna.layers.builder import emit, require_at_most, size_scalar
from ulna.layers.tensor.elementwise import apply, cast, widened
from ulna.layers.tensor.movement import concat, expand_dims, narrow, reshape, split
from ulna.layers.tensor.ordering import cumulate
from ulna.layers.tensor.reduction import reduce


def random_uniform(op: Operation) -> Node:
    shape = _checked(op.sizes(0))
    return _first(apply(_fraction, _pairs_of_words(op, dims.product(shape))), shape)


def random_standard_normal(op: Operation) -> Node:
    """Draw normal numbers by Box and Muller's method, in which two words give a radius and an angle."""
    shape = _checked(op.sizes(0))
    first, second = split(apply(_fraction, _pairs_of_words(op, dims.product(shape))), 1, [1, 1])
    radius = apply(lambda x: scalar.call("sqrt", -2 * scalar.call("log", functions.maximum(x, 1e-7))), first)
    sines = apply(lambda r, turn: r * scalar.call("sin", turn * math.tau), radius, second)
    cosines = apply(lambda r, turn: r * scalar.call("cos", turn * math.tau), radius, second)
    return _first(concat([sines, cosines], 1), shape)


def multinomial(op: Operation) -> Node:
    """Draw classes from logits. A class whose logit is not finite is never drawn."""
    logits, (count,) = widened(op.floats(0, rank=2)), _checked(op.sizes(1, count=1))
    if op.output_dtype not in (INT32, INT64):
        raise ModelError(f"the result must be int32 or int64, not {op.output_dtype}")
    batch, classes = logits.shape
    require_at_most(1, classes, "there must be at least {} class, not {}")
    logits = apply(lambda x: scalar.select(abs(x) < math.inf, x, -math.inf), logits)
    weights = apply(lambda x, top: scalar.call("exp", x - top), logits, reduce("max", logits, [1]))
    totals = expand_dims(cumulate("add", weights, 1), [1])
    # LiteRT spends two words on a draw, and then skips far ahead as TensorFlow does.
    words = _pairs_of_words(op, 2 * batch * count, advance=batch * dims.ceil_div(count, 4) * 2048)
    fractions = apply(lambda high, low: _fraction((high << 3) | (low >> 29)), *split(words, 1, [1, 1]))
    passed = apply(
        lambda total, fraction, whole: scalar.cast(total <= scalar.cast(fraction, whole.dtype) * whole, INT32),
        totals,
        _first(fractions, (batch, count, 1)),
        narrow(totals, 2, classes - 1, 1),
    )
    return cast(reduce("add", passed, [2], keep_axes=False), op.output_dtype)


def _checked(shape: Shape) -> Shape:
    for size in shape:
        require_at_most(0, size, "a size must be at least {}, not {}")
    return tuple(dims.maximum(size, 0) for size in shape)


def _pairs_of_words(op: Operation, count: Dim, advance: Dim | None = None) -> Node:
    """Draw at least `count` words, in rows of two."""
    options, blocks = op.options(RandomOptions), dims.ceil_div(count, 4)
    seed = options.seed % 2**64 | (options.seed2 % 2**64) << 64
    draw = ops.Host("random_bits", TensorType(UINT32, (blocks, 4)), {"seed": seed or None})
    return reshape(emit(draw, size_scalar(blocks), size_scalar(advance or blocks)), (2 * blocks, 2))


def _fraction(word: Expr) -> Expr:
    """Turn the low 23 bits of a word into a number from 0 up to 1."""
    return scalar.cast(word & (2**23 - 1), FLOAT32) * 2**-23


def _first(x: Node, shape: Shape) -> Node:
    return reshape(narrow(reshape(x, [x.size]), 0, 0, dims.product(shape)), shape)


LOWERINGS: dict[str, Lowering] = {
    "MULTINOMIAL": multinomial,
    "RANDOM_STANDARD_NORMAL": random_standard_normal,
    "RANDOM_UNIFORM": random_uniform,
}
