"""A chain of float16 arithmetic keeps its float32 results from one layer to the next, as in ONNX Runtime.

Converted models rely on that. The sum of squares in a spelled-out normalization may pass 65504, and only the mean
that is taken from it fits float16 again.
"""

from __future__ import annotations

from onnx import NodeProto

from ulna.importers.onnx.scope import Scope, domain_of
from ulna.importers.onnx.values import Value, as_tensor
from ulna.ir.graph import Node
from ulna.layers.elementwise import cast
from ulna.scalar.dtypes import FLOAT16, FLOAT32

# Each of these has one result, of its first input's type.
_ARITHMETIC = {
    *("Abs", "Add", "Div", "Exp", "Log", "Max", "Mean", "Min", "Mul", "Neg", "Pow", "Reciprocal", "Sqrt", "Sub", "Sum"),
    *("ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"),
}
_MOVEMENT = {"Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
"""These carry a chain on, but start none."""


def is_in_chain(node: NodeProto, scope: Scope) -> bool:
    # The standard's function bodies say with casts which precision they want.
    if domain_of(node.domain) or scope.is_in_function or not (node.input and node.input[0] and len(node.output) == 1):
        return False
    if node.op_type in _MOVEMENT:
        return node.input[0] in scope.unrounded
    return node.op_type in _ARITHMETIC and all(_is_half(scope[name]) for name in _operands(node))


def _operands(node: NodeProto) -> list[str]:
    """The inputs that must share the result's type, which axes and exponents need not."""
    is_mixed = node.op_type == "Pow" or node.op_type.startswith("Reduce")
    return [name for name in (node.input[:1] if is_mixed else node.input) if name]


def _is_half(value: Value) -> bool:
    return isinstance(value, Node) and value.dtype == FLOAT16


def unrounded(name: str, scope: Scope) -> Value:
    """An input of a layer in a chain."""
    value = scope.unrounded.get(name, scope[name])
    return cast(as_tensor(value), FLOAT32) if _is_half(value) else value


def rounded(name: str, result: Value, scope: Scope) -> Node:
    """The result of a layer in a chain, as the layers outside the chain read it."""
    scope.unrounded[name] = as_tensor(result)
    return cast(scope.unrounded[name], FLOAT16)
