"""A chain of float16 arithmetic keeps its float32 results from one layer to the next, as in ONNX Runtime.

Converted models rely on that. The sum of squares in a spelled-out normalization may pass 65504, and only the mean
that is taken from it fits float16 again. So may scores of attention, and their sum with a mask, before the softmax.
"""

from __future__ import annotations

import math
import weakref

from ulna.importers.onnx.messages import NodeProto
from ulna.importers.onnx.scope import Scope, operator_name
from ulna.importers.onnx.values import Value, as_tensor
from ulna.ir import scalar
from ulna.ir.graph import Node
from ulna.ir.scalar import Expr
from ulna.ir.scalar.dtypes import FLOAT16, FLOAT32, FLOAT64, DType, is_float
from ulna.layers.tensor.elementwise import apply, cast

# Given float32 for all their float16 inputs, these give float32 for their float16 result.
_ARITHMETIC = {
    *("Abs", "Add", "Div", "Exp", "Log", "Max", "Mean", "Min", "Mul", "Neg", "Pow", "Reciprocal", "Sqrt", "Sub", "Sum"),
    *("ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"),
    *("CumSum", "ReduceLogSum", "ReduceLogSumExp", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"),
    *("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "com.microsoft.FusedMatMul"),
    *("Clip", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "PRelu", "Relu", "Sigmoid", "Tanh"),
    *("Softplus", "Cos", "Sin", "com.microsoft.BiasGelu", "com.microsoft.FastGelu", "com.microsoft.Gelu"),
    *("LogSoftmax", "Softmax", "com.microsoft.Attention", "com.microsoft.MultiHeadAttention"),
    *("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization", "LpNormalization"),
    *("RMSNormalization", "SimplifiedLayerNormalization"),
}
_MOVEMENT = {
    *("Concat", "Dropout", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Pad", "Reshape"),
    *("Slice", "Split", "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where"),
}
"""These carry a chain on, but start none."""

_WITH_LIKE_RESULTS = {"Split", "com.microsoft.Attention", "com.microsoft.MultiHeadAttention"}
"""All their results have one type. Those of other layers may be indices or statistics."""

_unrounded: weakref.WeakKeyDictionary[Node, Node] = weakref.WeakKeyDictionary()
"""The float32 numbers that float16 tensors were rounded from. They follow a tensor into functions and bodies."""


def is_in_chain(node: NodeProto, scope: Scope) -> bool:
    """Whether a layer reads `unrounded` inputs, and its results must be `rounded`."""
    op = operator_name(node)
    if not (op in _ARITHMETIC or op in _MOVEMENT) or (len(node.output) != 1 and op not in _WITH_LIKE_RESULTS):
        return False
    # A power's exponent may have a type of its own.
    inputs = (scope[name] for name in (node.input[:1] if op == "Pow" else node.input) if name)
    floats = [each for each in inputs if isinstance(each, Node) and is_float(each.dtype)]
    is_started = op in _ARITHMETIC or any(each in _unrounded for each in floats)
    return is_started and {each.dtype for each in floats} == {FLOAT16}


def unrounded(value: Value) -> Value:
    """Return a value as a layer in a chain reads it: before it was rounded to float16."""
    if not (isinstance(value, Node) and value.dtype == FLOAT16):
        return value
    return _unrounded.get(value) or cast(value, FLOAT32)


def rounded(result: Value) -> Node:
    """A result of a layer in a chain, as the layers outside the chain read it."""
    wide = as_tensor(result)
    half = cast(wide, FLOAT16)
    _unrounded[half] = wide
    return half


def converted(x: Node, dtype: DType) -> Node:
    """A cast that the file asks for, which a chain passes through.

    One to float16 does round, but a chain goes on with the numbers that would have become infinite.
    """
    result, wide = cast(x, dtype), _unrounded.get(x)
    if (x.dtype, dtype) == (FLOAT32, FLOAT16):
        _unrounded[result] = apply(_rounded_if_finite, x)
    # Only a chain's own rounding is undone, since a cast there and back can have no other purpose than to round.
    return cast(wide, dtype) if wide and x.inputs == (wide,) and dtype in (FLOAT32, FLOAT64) else result


def _rounded_if_finite(x: Expr) -> Expr:
    nearest = scalar.cast(scalar.cast(x, FLOAT16), FLOAT32)
    return scalar.select(abs(nearest) < math.inf, nearest, x)
