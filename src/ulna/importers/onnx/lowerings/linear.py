"""Matrix products."""

from __future__ import annotations

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import is_float
from ulna.layers.nn import linear
from ulna.layers.tensor import elementwise
from ulna.layers.tensor.einsum import einsum
from ulna.layers.tensor.elementwise import widened
from ulna.layers.tensor.movement import move_axis, require_broadcasts_to


def matmul(layer: Layer) -> Node:
    return linear.matmul(*layer.inputs(2))


def gemm(layer: Layer) -> Node:
    (a, b), c = layer.inputs(2), layer.optional(2)
    alpha, beta = layer.real("alpha", 1.0), layer.real("beta", 1.0)
    if b.rank != 2 or (a.rank != 2 and layer.opset < 29):
        raise ModelError(f"{a.type} and {b.type} are not both matrices")
    a = move_axis(a, -1, -2) if layer.flag("transA") and a.rank > 1 else a
    b = move_axis(b, -1, -2) if layer.flag("transB") else b
    result = _scaled(linear.matmul(widened(a), widened(b)), alpha)
    if c is not None and beta != 0:
        require_broadcasts_to(c, result.shape)
        result = elementwise.add(result, _scaled(widened(c), beta))
    return elementwise.cast(result, a.dtype)


def _scaled(x: Node, factor: float) -> Node:
    if not (is_float(x.dtype) or factor.is_integer()):
        raise UnsupportedError(f"scaling {x.dtype} by {factor} is not supported")
    return elementwise.apply(lambda element: element * factor, x)


def einstein_sum(layer: Layer) -> Node:
    return einsum(layer.text("equation"), layer.inputs())


LOWERINGS: dict[str, Lowering] = {
    "Einsum": einstein_sum,
    "Gemm": gemm,
    "MatMul": matmul,
}
