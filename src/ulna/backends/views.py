"""Nodes as the layers of `ulna.plugin`.

The names and attributes here are public, and `docs/plugins.md` lists them. When the primitives change, this file
must keep them as they are. A new one needs a new minor `API_VERSION`.
"""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from ulna import plugin
from ulna.backend import Partition
from ulna.ir import ops, reference, scalar
from ulna.ir.dims import Dim, Shape, Sizes
from ulna.ir.graph import Node, symbols_in
from ulna.ir.scalar import Expr
from ulna.plugin import Layer, Tensor
from ulna.plugin._border import number_or_none, tensor_of

ELEMENTWISE = {
    **{name: name for name in ("add", "abs", "floor", "ceil", "trunc", "rint", "sqrt", "cast", "quantize", "select")},
    **{name: name for name in ("exp", "expm1", "log", "log1p", "erf", "sin", "cos", "tanh", "and", "or", "xor", "not")},
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "rem": "fmod",
    "pow": "power",
    "neg": "negative",
    "min": "minimum",
    "max": "maximum",
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
    "ne": "not_equal",
    "shl": "left_shift",
    "shr": "right_shift",
}
"""The public name of each scalar operation that has one."""

_KINDS = {"add": "sum", "mul": "product", "min": "min", "max": "max"}


class NoViewError(Exception):
    """Plug-ins cannot be shown this work, which the message names."""


class LayerTranslator:
    """Gives each node one `Tensor`. Without `sizes`, whatever depends on them is None."""

    def __init__(self, sizes: Sizes | None = None) -> None:
        self._sizes = sizes
        self._tensors: dict[Node, Tensor] = {}

    def partition_of(self, partition: Partition) -> plugin.Partition:
        layers = tuple(layer for node in partition.nodes if node.inputs for layer in self.layers_of(node))
        inputs, outputs = (tuple(map(self._tensor, nodes)) for nodes in (partition.inputs, partition.outputs))
        return plugin.Partition(inputs, layers, outputs)

    def layers_of(self, node: Node) -> list[Layer]:
        """Return the layers that compute a node. The last gives the node's tensor."""
        if isinstance(node.op, ops.Map):
            return self._elementwise(node, node.op.expr)
        op, attributes = _described(self._bound(node.op), [self._bound(each.shape) for each in node.inputs])
        return [_layer(node, op, list(map(self._tensor, node.inputs)), self._tensor(node), attributes)]

    def _bound(self, part: Any) -> Any:
        return part if self._sizes is None else ops.map_formulas(part, self._sizes)

    def _tensor(self, node: Node) -> Tensor:
        if node not in self._tensors:
            op = self._bound(node.op)
            is_known = isinstance(op, ops.Const | ops.DimValue | ops.Iota) and not symbols_in(op)
            array = reference.evaluate(op, []) if is_known else None
            self._tensors[node] = tensor_of(node.dtype, self._bound(node.shape), array)
        return self._tensors[node]

    def _elementwise(self, node: Node, root: Expr) -> list[Layer]:
        """A layer for each operation of the expression. A literal is a constant with axes of size 1."""
        layers, tensors, shapes = list[Layer](), dict[Expr, Tensor](), dict[Expr, Shape]()
        root = scalar.transform(root, _unfused)
        for expr in scalar.walk(root):
            if expr.op == "operand":
                tensors[expr], shapes[expr] = self._tensor(node.inputs[expr.data]), node.inputs[expr.data].shape
            elif expr.op == "literal":
                shapes[expr] = ones = (1,) * node.rank
                tensors[expr] = tensor_of(expr.dtype, ones, np.full(ones, expr.value, expr.dtype))
            elif expr.op in ELEMENTWISE:
                shapes[expr] = shape = ops.broadcast_shape(*(shapes[each] for each in expr.args))
                is_last = expr is root and shape == node.shape
                tensors[expr] = self._tensor(node) if is_last else tensor_of(expr.dtype, self._bound(shape))
                attributes = dict(zip(("zero_point", "low", "high"), expr.data or (), strict=False))
                inputs = [tensors[each] for each in expr.args]
                layers.append(_layer(node, ELEMENTWISE[expr.op], inputs, tensors[expr], attributes))
            else:
                raise NoViewError(expr.op)
        if tensors[root] is not self._tensor(node):  # an operand that gives only its shape
            layers.append(_layer(node, "broadcast", [tensors[root]], self._tensor(node), {}))
        return layers


def _unfused(expr: Expr) -> Expr | None:
    return expr.args[0] * expr.args[1] + expr.args[2] if expr.op == "muladd" else None


def _layer(node: Node, op: str, inputs: Sequence[Tensor], output: Tensor, attributes: dict[str, Any]) -> Layer:
    sources = tuple(source.name for source in sorted(node.sources))
    return Layer(op, tuple(inputs), output, MappingProxyType(attributes), sources)


def _described(op: ops.Op, shapes: Sequence[Shape]) -> tuple[str, dict[str, Any]]:
    """Return an op's public name and attributes. `shapes` are those of the inputs."""
    match op:
        case ops.Conv(window, groups, zero_point):
            return "convolution", {**_sliding(window, shapes[0]), "groups": groups, "zero_point": zero_point}
        case ops.MatMul(zero_point):
            return "matmul", {"zero_point": zero_point}
        case ops.Pool(kind, window):
            return "pool", {"kind": _KINDS[kind], "size": window.size, **_sliding(window, shapes[0])}
        case ops.Reduce(kind, axes):
            return "reduce", {"kind": _KINDS[kind], "axes": axes}
        case ops.Reshape():
            return "reshape", {}
        case ops.Broadcast():
            return "broadcast", {}
        case ops.Transpose(order):
            return "transpose", {"order": order}
        case ops.Slice(starts, steps):
            return "slice", {"starts": _numbers(starts), "steps": _numbers(steps)}
        case ops.Pad(before, after):
            return "pad", {"padding": tuple(map(_numbers, zip(before, after, strict=True)))}
        case ops.Concat(axis):
            return "concat", {"axis": axis}
        case ops.Gather(axis, batch_rank=0) if len(shapes) == 2:
            return "gather", {"axis": axis}
        case ops.Gather():
            raise NoViewError("a gather in batches or along several axes")
        case ops.Scatter():
            raise NoViewError("a scatter")
        case ops.Cumulate():
            raise NoViewError("a running total")
    raise NoViewError("work that has no kernel")


def _sliding(window: ops.Window, shape: Shape) -> dict[str, Any]:
    padding = []
    for axis, (before, stride) in enumerate(zip(window.before, window.strides, strict=True)):
        after = window.reach(axis) - before - shape[1 + axis]
        # A remainder too short for another window needs no cropping.
        padding.append(_numbers([before, 0 if isinstance(after, int) and -stride < after < 0 else after]))
    return {"strides": window.strides, "dilations": window.dilations, "padding": tuple(padding)}


def _numbers(dims: Sequence[Dim]) -> tuple[int | None, ...]:
    return tuple(map(number_or_none, dims))
