"""Layers that pick elements, or put them in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from ulna.errors import ModelError
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.types import Quantization
from ulna.layers.armnn.scattering import scatter
from ulna.layers.tensor import indexing
from ulna.layers.tensor.indexing import Range
from ulna.layers.tensor.movement import narrow
from ulna.network.arguments import Operand, Subscript
from ulna.network.operands import Operands
from ulna.network.recorder import layer
from ulna.network.tensor import Tensor


class Indexing(Operands):
    """Slices, gathers and scatters"""

    @layer
    def slice(
        self,
        x: Operand,
        begin: Sequence[int],
        size: Sequence[int],
        *,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The box of this size at `begin`, which must lie within `x`. A size of -1 reaches to the end."""

        def box(y: Node) -> Node:
            if not len(begin) == len(size) == y.rank:
                raise ModelError(f"begin and size must each have a number for each axis of {y.type}")
            for axis, (start, count) in enumerate(zip(begin, size, strict=True)):
                y = narrow(y, axis, start, y.shape[axis] - start if count == -1 else count)
            return y

        return self._move(box, [x], quantization)

    @layer
    def strided_slice(
        self, x: Operand, subscript: Subscript, *, quantization: Quantization | None = None, name: str | None = None
    ) -> Tensor:
        """NumPy's `x[subscript]`. A subscript such as `np.s_[1:, ::-1, None, ..., 0]` stands for Arm NN's masks."""
        return self._move(lambda y: indexing.subscript(y, _entries(subscript, y.rank)), [x], quantization)

    @layer
    def reverse(
        self,
        x: Operand,
        axes: int | Sequence[int],
        *,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Reverses the order of the elements along `axes`."""
        ranges = [(axis, Range(step=-1)) for axis in ([axes] if isinstance(axes, int) else axes)]
        return self._move(lambda y: indexing.slice_axes(y, ranges), [x], quantization)

    @layer
    def gather(
        self,
        x: Operand,
        indices: Operand,
        axis: int = 0,
        *,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """As `numpy.take`. A negative index counts from the end, and one out of range is an `InputError` of the run."""
        return self._move(lambda y: indexing.gather(y, self._value(indices).real(), axis), [x], quantization)

    @layer
    def gather_nd(
        self, x: Operand, indices: Operand, *, quantization: Quantization | None = None, name: str | None = None
    ) -> Tensor:
        """As `gather`, but the last axis of `indices` holds coordinates on the first axes of `x`."""
        return self._move(lambda y: indexing.gather_nd(y, self._value(indices).real()), [x], quantization)

    @layer
    def scatter_nd(
        self,
        indices: Operand,
        updates: Operand,
        *,
        into: Operand | None = None,
        shape: Sequence[int] | Tensor | None = None,
        function: Literal["update", "add", "sub", "max", "min", "mul"] = "update",
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """A copy of `into`, or else zeros of `shape`, with `updates` at the places that `gather_nd` would read.

        Updates to one place are applied in order.
        """
        places = self._value(indices).real()
        finish = self._move if function in ("update", "max", "min") else self._compute
        if into is not None and shape is None:
            return finish(lambda y, z: scatter(y, places, z, function), [into, updates], quantization)
        if into is None and shape is not None:
            return finish(lambda z: scatter(self._sizes(shape), places, z, function), [updates], quantization)
        raise ModelError("give either into or shape")


def _entries(subscript: Any, rank: int) -> list[Range | Dim | None]:
    """Convert a subscript for `indexing.subscript`. It is a tuple, once it has been checked."""
    if subscript.count(Ellipsis) > 1:
        raise ModelError("a slice can have only one ellipsis")
    entries: list[Range | Dim | None] = []
    for each in subscript:
        if each is Ellipsis:
            entries += [Range()] * (rank - sum(other not in (None, Ellipsis) for other in subscript))
        elif isinstance(each, slice):
            entries.append(Range(each.start, each.stop, 1 if each.step is None else each.step))
        else:
            entries.append(each)
    return entries
