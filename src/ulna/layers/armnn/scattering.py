"""Arm NN's ScatterNd, which may subtract and may start from zeros."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.errors import ModelError
from ulna.ir import ops
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.layers.builder import constant
from ulna.layers.tensor.elementwise import call
from ulna.layers.tensor.movement import broadcast_to
from ulna.layers.tensor.ordering import scatter_nd

_KINDS: dict[str, ops.Reduction | None] = {
    "update": None,
    "add": "add",
    "sub": "add",
    "max": "max",
    "min": "min",
    "mul": "mul",
}


def scatter(start: Node | Sequence[Dim], indices: Node, updates: Node, function: str = "update") -> Node:
    """Scatter updates as Arm NN does.

    `start` is a tensor, or the shape of one that holds zeros. Updates to one place are applied in order.
    """
    if function not in _KINDS:
        raise ModelError(f"a scatter's function must be one of {', '.join(_KINDS)}, not {function!r}")
    data = start if isinstance(start, Node) else broadcast_to(constant(0, updates.dtype), start)
    return scatter_nd(data, indices, call("neg", updates) if function == "sub" else updates, _KINDS[function])
