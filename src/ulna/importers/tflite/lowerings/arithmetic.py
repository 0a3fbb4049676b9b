"""Elementwise arithmetic, and conversions between types."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ulna import scalar
from ulna.errors import UnsupportedError
from ulna.importers.tflite.lowerings.activations import activated
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.options import ArithmeticOptions
from ulna.ir.graph import Node
from ulna.layers import elementwise
from ulna.layers.movement import reshape
from ulna.scalar import Expr, functions
from ulna.scalar.dtypes import FLOAT32, is_float


def unary(function: str | Callable[[Expr], Expr]) -> Lowering:
    """An operator with no options, from a function of one element or the name of a scalar operation."""
    return lambda op: elementwise.apply(_callable(function), op.input(0))


def binary(function: str | Callable[[Expr, Expr], Expr]) -> Lowering:
    return lambda op: elementwise.apply(_callable(function), op.input(0), op.input(1))


def _callable(function: str | Callable[..., Expr]) -> Callable[..., Expr]:
    return functools.partial(scalar.call, function) if isinstance(function, str) else function


def fused(operation: str, options: type[ArithmeticOptions]) -> Lowering:
    """A binary operator that ends in an activation."""

    def lower(op: Operation) -> Node:
        result = elementwise.call(operation, op.input(0), op.input(1))
        return activated(result, op.options(options).fused_activation_function)

    return lower


def add_n(op: Operation) -> Node:
    return functools.reduce(elementwise.add, op.inputs())


def power(op: Operation) -> Node:
    return elementwise.power(op.input(0), op.input(1))


def sign(x: Expr) -> Expr:
    """NaN stays NaN."""
    signs = scalar.cast(x > 0, x.dtype) - scalar.cast(x < 0, x.dtype)
    return scalar.select(functions.is_nan(x), x, signs) if is_float(x.dtype) else signs


def select(op: Operation) -> Node:
    """Unlike in SELECT_V2, a vector of conditions lies along the first axis."""
    condition, x, y = op.input(0), op.input(1), op.input(2)
    if condition.rank == 1:
        condition = reshape(condition, condition.shape + (1,) * (x.rank - 1))
    return elementwise.apply(scalar.select, condition, x, y)


def select_v2(op: Operation) -> Node:
    return elementwise.apply(scalar.select, op.input(0), op.input(1), op.input(2))


def cast(op: Operation) -> Node:
    """Converts the stored numbers, whatever they stand for."""
    return elementwise.cast(op.stored(0), op.output_dtype)


def quantize(op: Operation) -> Node:
    """Reading an input and writing an output do all the work."""
    return _real_input(op)


def dequantize(op: Operation) -> Node:
    """This is also how a file widens float16 weights."""
    return elementwise.cast(_real_input(op), FLOAT32)


def densify(op: Operation) -> Node:
    """Reading a sparse constant does all the work."""
    return op.stored(0)


def _real_input(op: Operation) -> Node:
    x = op.input(0)
    if not is_float(x.dtype):
        raise UnsupportedError(f"the input must be a float or a quantized 8- or 16-bit integer, not plain {x.dtype}")
    return x
