"""Keeps the work of building a graph in proportion to the file, and its tensors to what can be addressed."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence

from ulna import limits, reference
from ulna.dims import LARGEST_SIZE, is_unwieldy
from ulna.errors import UnsupportedError
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.ir.types import TensorType

_FREE_BYTES = 2**27
_BYTES_PER_BYTE = 256
"""Folding may write so much for each byte that it is given. Unpacking 2-bit weights to floats writes 16 in one step."""


class Budget:
    def __init__(self) -> None:
        self._nodes = 0
        self._bytes_left = _FREE_BYTES
        self._known: weakref.WeakValueDictionary[int, ops.Op] = weakref.WeakValueDictionary()
        """Constants that have been counted, or were computed here."""

    def count_node(self) -> None:
        self._nodes += 1
        limits.require("nodes", self._nodes, "the model has come to node {}")

    def computed(self, op: ops.Op, constants: Sequence[Node], size: int) -> ops.Const | None:
        """A result of so many bytes, or None if it is left to the run, as when a constant is doubled many times."""
        arrays = [each.array for each in constants if each.array is not None]
        for node, array in zip(constants, arrays, strict=True):
            if id(node.op) not in self._known:
                self._known[id(node.op)] = node.op
                self._bytes_left += _BYTES_PER_BYTE * array.nbytes
        if size > self._bytes_left:
            return None
        self._bytes_left -= size
        result = ops.Const(reference.evaluate(op, arrays))
        self._known[id(result)] = result
        return result


def require_possible(tensor: TensorType) -> None:
    limits.require("rank", tensor.rank, "a tensor has {} axes")
    if is_unwieldy(tensor.shape):
        raise UnsupportedError("its size is too long a formula; give the model's inputs fixed sizes")
    if math.prod(dim for dim in tensor.shape if isinstance(dim, int) and dim) > LARGEST_SIZE:
        raise UnsupportedError(f"a tensor of shape {list(tensor.shape)} has more than {LARGEST_SIZE:,} elements")
