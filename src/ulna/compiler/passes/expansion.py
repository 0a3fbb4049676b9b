"""Replaces the composites by primitives. All rounding of quantized layers is written here, once.

Between integers, a formula uses only tables, integer arithmetic, and float32 sums and products that are rounded
one by one, so every backend gets the same integers. `docs/numerics.md` lists the formulas.
"""

from __future__ import annotations

from functools import cache, partial

import numpy as np

from ulna.compiler.passes.deterministic_math import make_deterministic
from ulna.compiler.passes.requantized import free_in_last_bit, rounded_to_bytes
from ulna.compiler.passes.rewriting import IsShared, as_binary, rewrite, rewrite_by_node
from ulna.ir import ops, scalar
from ulna.ir.graph import Graph, Node
from ulna.ir.scalar import Expr, meaning
from ulna.ir.scalar.dtypes import BYTES, FLOAT32, INT32, INT64, UINT8, Array, integer_limits
from ulna.ir.types import quantization_arrays
from ulna.layers.builder import constant, crediting, emit
from ulna.layers.nn.attention import appended
from ulna.layers.quantized import wide_sums
from ulna.layers.tensor import elementwise
from ulna.layers.tensor.elementwise import apply
from ulna.layers.tensor.reduction import reduce

_ONE = np.ones((), FLOAT32)

_FINEST_TABLED_STEP = 2.0**-24
"""The table of a softmax is good to 2**-31 of the largest chance, which finer results would come to show."""

_MOST_STEPS = 2**20
"""Terms of a sum that span more steps of the result could be rounded by a good part of a step, and then cancel."""


def expand_composites(graph: Graph) -> Graph:
    from_integers: set[Node] = set()
    rounded: set[Node] = set()
    # Each walks the whole graph, and few graphs have a node that asks.
    free = cache(partial(free_in_last_bit, graph))
    coarse = cache(partial(rounded_to_bytes, graph, _FINEST_TABLED_STEP))

    def expand(original: Node, node: Node, _: IsShared) -> Node | None:
        is_product = isinstance(node.op, ops.Product | ops.Attention)
        is_derived = isinstance(node.op, ops.Dequantize) or (
            not is_product and not from_integers.isdisjoint(node.inputs)
        )
        result = None
        if isinstance(node.op, ops.Quantize):
            result = expand_quantize(node, may_divide=not is_derived)
            rounded.add(result)
        elif isinstance(node.op, ops.Softmax):
            result = _softmax(node.inputs[0], node.op.axis, may_use_table=original in coarse())
        elif isinstance(node.op, ops.Append):
            result = appended(node.op, *node.inputs)
        elif is_derived and _is_quotient(node) and original in free() and (found := as_binary(node)):
            result = _quotient(*found[1:])
        if is_derived:
            from_integers.add(result or node)
        return result

    def expand_dequantize(node: Node, _: IsShared) -> Node | None:
        return _in_units(node, _ONE, may_divide=False) if isinstance(node.op, ops.Dequantize) else None

    # Dequantize goes last, because the formulas of the others start from the integers behind it.
    expanded = rewrite_by_node(graph, lambda original: partial(expand, original))
    return rewrite(make_deterministic(expanded, rounded), expand_dequantize)


def _is_quotient(node: Node) -> bool:
    return isinstance(node.op, ops.Map) and node.op.expr.op == "div"


def expand_quantize(node: Node, *, may_divide: bool = True) -> Node:
    """A ReLU before it only narrows the range that the result saturates to."""
    assert isinstance(node.op, ops.Quantize)
    quantization, dtype, x = node.op.quantization, node.dtype, node.inputs[0]
    scales, zero_points = quantization_arrays(quantization, node.rank)
    if not isinstance(quantization.zero_point, int):
        rounded = elementwise.call("rint", _in_units(x, scales, may_divide))
        return apply(lambda y, zero: scalar.quantize(y + zero, dtype), rounded, constant(zero_points, FLOAT32))
    zero_point, (low, high) = quantization.zero_point, integer_limits(dtype)
    sources = set(node.sources)
    while (bounds := _clamp_bounds(x)) is not None:
        with np.errstate(over="ignore"):
            ends = np.array(bounds, FLOAT32) / scales.ravel()
        low, high = meaning.compute("quantize", dtype, [ends], (zero_point, low, high)).tolist()
        sources |= x.sources
        x = x.inputs[0]
    with crediting(sources):
        return apply(lambda y: scalar.quantize(y, dtype, zero_point, (low, high)), _in_units(x, scales, may_divide))


def _clamp_bounds(node: Node) -> tuple[float, float] | None:
    """The bounds of a Map that is `min(max(x, low), high)`, or either half of that."""
    if not isinstance(node.op, ops.Map) or len(node.inputs) != 1:
        return None
    expr, bounds = node.op.expr, {"max": -np.inf, "min": np.inf}
    for op in ("min", "max"):
        if expr.op == op and expr.args[1].op == "literal":
            expr, bounds[op] = expr.args[0], expr.args[1].value
    return (bounds["max"], bounds["min"]) if expr.op == "operand" and bounds["max"] <= bounds["min"] else None


def _centred(x: Node) -> tuple[Node, Array]:
    """Return a Dequantize's integers less their zero point as float32, and its scales."""
    assert isinstance(x.op, ops.Dequantize)
    scales, zero_points = quantization_arrays(x.op.quantization, x.rank)

    def centred(integer: Expr, zero_point: Expr) -> Expr:
        if integer.dtype.itemsize > 2:
            wide = INT64 if zero_points.any() else integer.dtype
            return scalar.cast(scalar.cast(integer, wide) - scalar.cast(zero_point, wide), FLOAT32)
        return scalar.cast(integer, FLOAT32) - scalar.cast(zero_point, FLOAT32)

    with crediting(x.sources):
        return apply(centred, x.inputs[0], constant(zero_points if zero_points.any() else INT32.type(0))), scales


def _in_units(x: Node, unit: Array, may_divide: bool) -> Node:
    """Divide `x` by `unit`."""
    with np.errstate(all="ignore"):
        if (rescaled := _rescaled(x, unit)) is not None:
            return rescaled
        if may_divide:
            return elementwise.divide(x, constant(unit))
        # The reciprocal of an extreme unit is out of range, so an exact power of two goes first.
        shift = np.where(unit < 2.0**-120, 2.0**32, np.where(unit > 2.0**120, 2.0**-32, 1)).astype(FLOAT32)
        x = x if np.all(shift == 1) else elementwise.multiply(x, constant(shift))
        return elementwise.multiply(x, constant(1 / (unit * shift)))


def _rescaled(x: Node, unit: Array) -> Node | None:
    """Divide `x` by `unit` on its scales, if it is made of dequantized tensors whose scales allow it."""
    if isinstance(x.op, ops.Dequantize):
        integers, scales = _centred(x)
        return _times(integers, scales / unit)
    found = as_binary(x)
    if not (found and all(isinstance(each.op, ops.Dequantize) for each in found[1:])):
        return None
    operation, a, b = found
    with crediting(x.sources):
        if operation == "mul":
            (a, a_scales), (b, b_scales) = _centred(a), _centred(b)
            scales = a_scales * b_scales
            return _times(elementwise.multiply(a, b), scales / unit) if _is_normal(scales) else None
        if operation not in ("add", "sub") or not all(np.all(_reach(each) / unit <= _MOST_STEPS) for each in (a, b)):
            return None
        return elementwise.call(operation, *(_in_units(each, unit, may_divide=False) for each in (a, b)))


def _times(integers: Node, factors: Array) -> Node | None:
    """The product, unless an infinite factor would make NaN of 0."""
    return elementwise.multiply(integers, constant(factors)) if np.isfinite(factors).all() else None


def _reach(x: Node) -> Array:
    """A bound on the size of a Dequantize's results, for each of its scales."""
    assert isinstance(x.op, ops.Dequantize)
    scales, zero_points = quantization_arrays(x.op.quantization, x.rank)
    reach: Array = scales * (float(wide_sums.largest(x.inputs[0])) + np.abs(zero_points, dtype=FLOAT32))
    return reach


def _is_normal(numbers: Array) -> bool:
    """Whether these and their reciprocals have all the bits of a float32."""
    return bool(np.all((np.abs(numbers) >= 2.0**-126) & (np.abs(numbers) <= 2.0**126)))


def _quotient(top: Node, bottom: Node) -> Node | None:
    """A product with the reciprocal, where that is in range, and is a constant or can become a table."""
    divisors = bottom.array
    if isinstance(bottom.op, ops.Dequantize) and bottom.inputs[0].dtype in BYTES:
        with np.errstate(over="ignore"):
            divisors = np.outer(np.array(bottom.op.quantization.scale, FLOAT32), FLOAT32.type([1, 255]))
    if top.array is not None or divisors is None or not _is_normal(divisors):
        return None
    return elementwise.multiply(top, apply(lambda y: 1 / y, bottom))


def _softmax(x: Node, axis: int, *, may_use_table: bool) -> Node:
    if may_use_table and isinstance(x.op, ops.Dequantize) and x.inputs[0].dtype in BYTES:
        scale = x.op.quantization.scale
        if isinstance(scale, float):
            return _integer_softmax(x.inputs[0], scale, axis)
    powers = apply(lambda y, top: scalar.call("exp", y - top), x, reduce("max", x, [axis]))
    return elementwise.multiply(powers, apply(lambda total: 1 / total, reduce("add", powers, [axis])))


def _integer_softmax(x: Node, scale: float, axis: int) -> Node:
    """Powers come from a table in fixed point, so their sum does not depend on its order."""
    table = constant(np.rint(np.exp(-scale * np.arange(256)) * 2**30), INT32)
    distances = apply(lambda y, top: scalar.cast(top - y, UINT8), x, reduce("max", x, [axis]))
    powers = emit(ops.Gather(0), table, distances)
    total = reduce("add", elementwise.cast(powers, INT64), [axis])
    reciprocal = apply(lambda y: scalar.cast(2**62 / y, FLOAT32) * 2.0**-62, total)
    return elementwise.multiply(elementwise.cast(powers, FLOAT32), reciprocal)
