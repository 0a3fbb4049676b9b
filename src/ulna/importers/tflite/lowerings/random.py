"""Random numbers. Each run goes on where the last one stopped."""

from __future__ import annotations

from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.options import RandomOptions
from ulna.ir import dims
from ulna.ir.dims import Shape
from ulna.ir.graph import Node
from ulna.layers.builder import require_at_most
from ulna.layers.tensor import random


def random_uniform(op: Operation) -> Node:
    return random.uniform(_checked(op.sizes(0)), _seed(op))


def random_standard_normal(op: Operation) -> Node:
    return random.normal(_checked(op.sizes(0)), _seed(op))


def multinomial(op: Operation) -> Node:
    (count,) = _checked(op.sizes(1, count=1))
    return random.classes(op.floats(0, rank=2), count, _seed(op), op.output_dtype)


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
