"""Random numbers. Each run goes on where the last one stopped."""

from __future__ import annotations

import math

from ulna.errors import ModelError
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.options import RandomOptions
from ulna.ir import dims, scalar
from ulna.ir.dims import Shape
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import INT32, INT64
from ulna.layers.builder import require_at_most
from ulna.layers.tensor import random
from ulna.layers.tensor.elementwise import apply, cast, widened
from ulna.layers.tensor.movement import expand_dims, narrow, split
from ulna.layers.tensor.ordering import cumulate
from ulna.layers.tensor.reduction import reduce


def random_uniform(op: Operation) -> Node:
    return random.uniform(_checked(op.sizes(0)), _seed(op))


def random_standard_normal(op: Operation) -> Node:
    return random.normal(_checked(op.sizes(0)), _seed(op))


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
    words = random.pairs_of_words(2 * batch * count, _seed(op), advance=batch * dims.ceil_div(count, 4) * 2048)
    fractions = apply(lambda high, low: random.fraction((high << 3) | (low >> 29)), *split(words, 1, [1, 1]))
    passed = apply(
        lambda total, fraction, whole: scalar.cast(total <= scalar.cast(fraction, whole.dtype) * whole, INT32),
        totals,
        random.first_of(fractions, (batch, count, 1)),
        narrow(totals, 2, classes - 1, 1),
    )
    return cast(reduce("add", passed, [2], keep_axes=False), op.output_dtype)


def _checked(shape: Shape) -> Shape:
    for size in shape:
        require_at_most(0, size, "a size must be at least {}, not {}")
    return tuple(dims.maximum(size, 0) for size in shape)


def _seed(op: Operation) -> int | None:
    options = op.options(RandomOptions)
    return (options.seed % 2**64 | (options.seed2 % 2**64) << 64) or None


LOWERINGS: dict[str, Lowering] = {
    "MULTINOMIAL": multinomial,
    "RANDOM_STANDARD_NORMAL": random_standard_normal,
    "RANDOM_UNIFORM": random_uniform,
}
