"""Layers that rearrange, join and split tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from ulna.errors import ModelError
from ulna.ir.graph import Node
from ulna.ir.types import Quantization
from ulna.layers.armnn import views
from ulna.layers.builder import axis_of, require_equal
from ulna.layers.tensor import movement
from ulna.layers.tensor.padding import pad_from_edges
from ulna.network.arguments import Margins, Operand
from ulna.network.operands import Operands, quantized_like, shared_quantization
from ulna.network.recorder import layer
from ulna.network.tensor import Tensor


class Movement(Operands):
    """Rearranging, joining and splitting"""

    @layer
    def reshape(
        self,
        x: Operand,
        shape: Sequence[int] | Tensor,
        *,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The same elements in the same order. One size may be -1, for whatever is left."""
        return self._move(lambda y: movement.reshape(y, self._sizes(shape)), [x], quantization)

    @layer
    def transpose(
        self, x: Operand, order: Sequence[int], *, quantization: Quantization | None = None, name: str | None = None
    ) -> Tensor:
        """As in NumPy, axis `i` of the result is axis `order[i]` of `x`."""
        return self._move(lambda y: movement.transpose(y, order), [x], quantization)

    @layer
    def permute(
        self,
        x: Operand,
        destinations: Sequence[int],
        *,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Axis `i` of `x` becomes axis `destinations[i]`, which undoes `transpose` with the same list."""
        return self._move(lambda y: movement.permute(y, destinations), [x], quantization)

    @layer
    def channel_shuffle(
        self,
        x: Operand,
        groups: int,
        *,
        axis: int = -1,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Takes the first channel of each group, then the second of each, and so on."""
        return self._move(lambda y: movement.channel_shuffle(y, groups, axis), [x], quantization)

    @layer
    def broadcast_to(
        self,
        x: Operand,
        shape: Sequence[int] | Tensor,
        *,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """As `numpy.broadcast_to`."""

        def broadcast(y: Node) -> Node:
            sizes = self._sizes(shape)
            movement.require_broadcasts_to(y, sizes)
            return movement.broadcast_to(y, sizes)

        return self._move(broadcast, [x], quantization)

    @layer
    def tile(
        self,
        x: Operand,
        repeats: Sequence[int] | Tensor,
        *,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """As `numpy.tile`, with a count for each axis."""
        return self._move(lambda y: movement.repeat_whole(y, self._sizes(repeats)), [x], quantization)

    @layer
    def pad(
        self,
        x: Operand,
        padding: Margins,
        *,
        mode: Literal["constant", "reflect", "symmetric"] = "constant",
        value: Operand | None = None,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """As `numpy.pad`, with a pair of amounts for each axis. The constant `value` is by default 0.

        For a quantized tensor it is the real number, not the integer.
        """
        before, after = [front for front, _ in padding], [back for _, back in padding]
        if min(before + after, default=0) < 0:
            raise ModelError(f"padding cannot be negative, as in {list(padding)}")
        if mode == "constant":
            operands = [x] if value is None else [x, value]
            return self._move(lambda y, *fill: movement.pad(y, before, after, *fill), operands, quantization)
        if value is not None:
            raise ModelError(f"a value is for the mode constant, not {mode}")
        return self._move(lambda y: pad_from_edges(y, before, after, mode), [x], quantization)

    @layer
    def stack(
        self,
        parts: Sequence[Operand],
        axis: int = 0,
        *,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Joins tensors of one shape along a new axis."""
        return self._move(lambda *nodes: movement.stack(nodes, axis), parts, quantization)

    @layer
    def concat(
        self,
        parts: Sequence[Operand],
        axis: int = 0,
        *,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Joins tensors along an axis that they have."""
        return self._move(lambda *nodes: movement.concat(nodes, axis), parts, quantization)

    @layer
    def concat_views(
        self,
        parts: Sequence[Operand],
        origins: Sequence[Sequence[int]],
        *,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> Tensor:
        """Puts each part at its origin in the result. Together they must fill a box, with no gap and no overlap."""
        return self._move(lambda *nodes: views.concat_views(nodes, origins), parts, quantization)

    @layer
    def split(
        self,
        x: Operand,
        sizes: int | Sequence[int],
        axis: int = 0,
        *,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, ...]:
        """Cuts an axis into parts of these sizes, or into this many equal parts."""

        def parts(y: Node) -> list[Node]:
            if not isinstance(sizes, int):
                return movement.split(y, axis, sizes)
            if sizes < 1:
                raise ModelError(f"there cannot be {sizes} parts")
            length = y.shape[axis_of(axis, y.rank)]
            require_equal(length % sizes, 0, f"{sizes} equal parts leave {{}} elements over")
            return movement.split(y, axis, [length // sizes] * sizes)

        return self._cut(parts, x, quantization)

    @layer
    def split_views(
        self,
        x: Operand,
        origins: Sequence[Sequence[int]],
        shapes: Sequence[Sequence[int]],
        *,
        quantization: Quantization | None = None,
        name: str | None = None,
    ) -> tuple[Tensor, ...]:
        """The box of each shape at its origin in `x`. They may overlap, and need not cover `x`."""
        return self._cut(lambda y: views.split_views(y, origins, shapes), x, quantization)

    def _cut(
        self, function: Callable[[Node], Sequence[Node]], x: Operand, quantization: Quantization | None
    ) -> tuple[Tensor, ...]:
        whole = self._value(x)
        quantization = quantization or shared_quantization([whole])
        return self._give_all([quantized_like(whole, part, quantization) for part in function(whole.real())])
