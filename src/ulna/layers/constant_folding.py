"""Computes, while a graph is built, the nodes that depend only on constants and sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ulna.errors import InputError
from ulna.ir import control, dims, ops, reference, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node, symbols_in
from ulna.ir.scalar.dtypes import BOOL, INT32, INT64, Array, DType, is_integer
from ulna.ir.types import TensorType
from ulna.layers.budget import Budget

_FREE_GROWTH = 1 << 16
"""A folded result may have this many elements, or as many as its inputs. Larger ones are cheaper to generate."""

_MOST_TAPS = 1 << 12
"""The work of a window is not bounded by its tensors' sizes, so a larger one is left to the run and its limits."""

LONGEST_SIZE_LIST = 256

_NEVER_FOLDED = ops.Input | ops.Const | ops.Host | ops.Attention | control.Control | control.Result | ops.Composite
"""Composites fold once they are expanded. Until then, integer weights must stay integers."""

_MOVES = (ops.Reshape, ops.Transpose, ops.Broadcast, ops.Slice, ops.Concat)


def fold(op: ops.Op, inputs: Sequence[Node], result: TensorType, budget: Budget) -> ops.Const | ops.DimValue | None:
    if isinstance(op, _NEVER_FOLDED) or not all(isinstance(each.op, ops.Const | ops.DimValue) for each in inputs):
        return None
    size = result.size
    if not isinstance(size, int) or symbols_in(op):
        return None
    if isinstance(op, ops.Pool | ops.Conv) and math.prod(op.window.size) > _MOST_TAPS:
        return None
    arrays = [each.array for each in inputs if each.array is not None]
    try:
        if len(arrays) == len(inputs):
            is_small = size <= max(_FREE_GROWTH, sum(array.size for array in arrays))
            return budget.computed(op, inputs, size * result.dtype.itemsize) if is_small else None
        if size <= LONGEST_SIZE_LIST:
            return _fold_sizes(op, inputs, result.dtype)
    except InputError:
        pass  # a bad index is reported by the run that reaches it
    return None


def elements_of(node: Node) -> Array | None:
    """A small integer tensor's elements as an array of `Dim`, if they depend on no data."""
    if isinstance(node.op, ops.DimValue):
        return np.array(node.op.values, object).reshape(node.op.shape)
    if node.array is not None and (is_integer(node.dtype) or node.dtype == BOOL):
        return node.array.astype(object)
    return None


def _fold_sizes(op: ops.Op, inputs: Sequence[Node], dtype: DType) -> ops.Const | ops.DimValue | None:
    known = [array for array in map(elements_of, inputs) if array is not None]
    if len(known) < len(inputs):
        return None
    if isinstance(op, _MOVES):
        result = reference.evaluate(op, known)
    elif isinstance(op, ops.Gather) and all(each.array is not None for each in inputs[1:]):
        result = reference.evaluate(op, [known[0], *(index.astype(INT64) for index in known[1:])])
    elif isinstance(op, ops.Reduce) and op.kind in ("add", "mul"):
        result = (np.sum if op.kind == "add" else np.prod)(known[0], op.axes, keepdims=True)
    elif isinstance(op, ops.Map):
        result = np.asarray(np.frompyfunc(lambda *each: _compute(op.expr, each), len(known), 1)(*known), object)
    else:
        return None
    values = tuple(result.ravel())
    if any(value is None or (isinstance(value, int) and not dims.fits_int64(value)) for value in values):
        return None
    if any(isinstance(value, dims.Formula) for value in values):
        return ops.DimValue(values, result.shape, dtype)
    return ops.Const(result.astype(INT64).astype(dtype))


def _decide(is_true: bool, is_false: bool) -> bool | None:
    return is_true if is_true or is_false else None


def _is_less(a: Dim, b: Dim) -> bool | None:
    low, high = dims.bounds(a - b)
    return _decide(high < 0, low >= 0)


def _is_equal(a: Dim, b: Dim) -> bool | None:
    return _decide(a == b, bool(_is_less(a, b) or _is_less(b, a)))


def _divide(a: Dim, b: Dim) -> Dim:
    """Divide with truncation, as integer expressions do."""
    size_a, size_b = dims.if_negative(a, -a, a), dims.if_negative(b, -b, b)
    return dims.if_negative(a, -1, 1) * dims.if_negative(b, -1, 1) * (size_a // size_b) if size_b != 0 else 0


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "neg": lambda a: -a,
    "div": _divide,
    "rem": lambda a, b: a - _divide(a, b) * b if b != 0 else 0,
    "min": dims.minimum,
    "max": dims.maximum,
    "lt": _is_less,
    "le": lambda a, b: _is_less(a, b + 1),
    "eq": _is_equal,
    "select": lambda condition, a, b: a if condition else b,
    "cast": lambda a: a,
}


_AS_FORMULAS: dict[str, Callable[..., Any]] = {
    **_ON_SIZES,
    "lt": lambda a, b: dims.if_negative(a - b, 1, 0),
    "le": lambda a, b: dims.if_negative(b - a, 0, 1),
    "eq": lambda a, b: dims.if_zero(a - b, 1, 0),
    "not": lambda a: 1 - a,
    "and": dims.minimum,
    "or": dims.maximum,
    "select": lambda condition, a, b: b + condition * (a - b),
}


def truth_of(node: Node) -> Dim | None:
    """A one-element condition as a formula that is 0 or 1, if it depends only on sizes."""
    known = elements_of(node) if node.size == 1 else None
    if known is not None:
        value: Dim = known.item()
        return value
    operands = [each for each in map(truth_of, node.inputs) if each is not None] if node.size == 1 else []
    if not operands or len(operands) < len(node.inputs):
        return None
    if isinstance(node.op, ops.Map):
        is_bitwise = any(part.op in ("not", "and", "or") and part.dtype != BOOL for part in scalar.walk(node.op.expr))
        return None if is_bitwise else _compute(node.op.expr, operands, _AS_FORMULAS)
    return operands[0] if isinstance(node.op, ops.Reshape) else None


def _compute(
    root: scalar.Expr, operands: Sequence[Dim], table: Mapping[str, Callable[..., Any]] = _ON_SIZES
) -> Dim | None:
    """An expression's value on sizes, or None if that is no formula."""
    values: dict[scalar.Expr, Dim] = {}
    for expr in scalar.walk(root):
        if expr.dtype not in (INT32, INT64, BOOL) or (expr.op == "cast" and expr.dtype == BOOL):
            return None
        if expr.op in ("literal", "operand"):
            values[expr] = int(expr.value) if expr.op == "literal" else operands[expr.data]
            continue
        if expr.op in ("mul", "div", "rem") and dims.is_unwieldy(values[arg] for arg in expr.args):
            return None
        value = table[expr.op](*(values[arg] for arg in expr.args)) if expr.op in table else None
        if value is None:
            return None
        values[expr] = int(value) if isinstance(value, bool) else value
    return values[root]
