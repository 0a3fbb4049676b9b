"""Keeps the work of building a graph in proportion to the file, and its tensors to what can be addressed."""

from __future__ import annotations

import math
import weakref
from collections.abc import Hashable, Sequence

from ulna import limits
from ulna.errors import UnsupportedError
from ulna.ir import ops, reference
from ulna.ir.dims import LARGEST_SIZE, is_unwieldy
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import Array
from ulna.ir.types import TensorType

_FREE_BYTES = 2**27
_BYTES_PER_BYTE = 256
"""Folding may write so much for each byte that it is given. Unpacking 2-bit weights to floats writes 16 in one step."""

_TERMS_PER_PASS = 32
"""Sums of so many terms are charged as if their result were written once more."""


class Budget:
    def __init__(self) -> None:
        self._nodes = 0
        self._bytes_left = _FREE_BYTES
        self._known: weakref.WeakValueDictionary[int, ops.Op] = weakref.WeakValueDictionary()
        """Constants that have been counted, or were computed here."""
        self._unread: dict[Hashable, int] = {}
        self._reread = 0

    def count_node(self) -> None:
        self._nodes += 1
        limits.require("nodes", self._nodes, "the model has come to node {}")

    def count_reading(self, part: Hashable, size: int, count: int) -> None:
        """Count the reading of `count` bytes from a part of the model that has `size`.

        Only what is read again counts as memory.
        """
        unread = self._unread.get(part, size)
        self._unread[part] = max(unread - count, 0)
        self._reread += max(count - unread, 0)
        limits.require("memory_bytes", self._reread, "the parts that the model uses again have come to {} bytes")

    def computed(self, op: ops.Op, constants: Sequence[Node], size: int) -> ops.Const | None:
        """A result of so many bytes, or None if it is left to the run, as when a constant is doubled many times."""
        arrays = [each.array for each in constants if each.array is not None]
        for node, array in zip(constants, arrays, strict=True):
            if id(node.op) not in self._known:
                self._known[id(node.op)] = node.op
                self._bytes_left += _BYTES_PER_BYTE * array.nbytes
        cost = size * (1 + _terms_in_sums(op, arrays) // _TERMS_PER_PASS)
        if cost > self._bytes_left:
            return None
        self._bytes_left -= cost
        result = ops.Const(reference.evaluate(op, arrays))
        self._known[id(result)] = result
        return result


def _terms_in_sums(op: ops.Op, arrays: Sequence[Array]) -> int:
    match op:
        case ops.MatMul() | ops.PackedMatMul():
            return int(arrays[0].shape[-1])
        case ops.Conv():
            return math.prod(arrays[1].shape[:-1])
        case ops.Pool(_, window):
            return math.prod(window.size)
    return 0


def require_possible(tensor: TensorType) -> None:
    limits.require("rank", tensor.rank, "a tensor has {} axes")
    if is_unwieldy(tensor.shape):
        raise UnsupportedError("its size is too long a formula; give the model's inputs fixed sizes")
    if math.prod(dim for dim in tensor.shape if isinstance(dim, int) and dim) > LARGEST_SIZE:
        raise UnsupportedError(f"a tensor of shape {list(tensor.shape)} has more than {LARGEST_SIZE:,} elements")
