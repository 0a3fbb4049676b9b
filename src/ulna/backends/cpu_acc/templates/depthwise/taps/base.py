"""What a depthwise layer's loops ask of its arithmetic: to stage rows of input, and to sum a tile from them.

A tile is `tile` outputs side by side, which share the inputs that they load, by `lanes` channels. Only `Taps` knows
what a staged row holds, so its callers deal in whole rows and in bytes.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from ulna.backends.cpu_acc.codegen.frame import Frame
from ulna.compiler.fusion.kernels import Kernel, Product
from ulna.ir import ops
from ulna.ir.dims import Dim
from ulna.ir.scalar.dtypes import Array
from ulna.native.ir_builder import Index, Value


@dataclass(frozen=True)
class RowShape:
    """A staged row: `width` columns by `block` channels. Outside `start` to `stop` it is padding."""

    width: Dim
    start: Dim
    stop: Dim
    block: int


@dataclass(frozen=True)
class InputRow:
    """A row to stage, from the first channel of a block in its first pixel."""

    address: Value
    stride: Dim
    """The elements from one pixel to the next."""
    fetch: Callable[[Index], None]
    """Writes the prefetches that go with a pixel, given its number."""


class Taps(ABC):
    """One way to compute a depthwise layer's sums."""

    kernel: Kernel
    """What is left for the epilogue, in terms of the sums that `convolve` gives."""
    lanes: int
    tile: int

    def __init__(self, code: Frame, product: Product) -> None:
        weights = product.right.array
        assert isinstance(product.op, ops.Conv) and weights is not None
        self.code, self.dtype, self.zero_point = code, product.left.buffer.dtype, product.op.zero_point
        self.window, self.channels, self.weights = product.op.window, product.op.groups, weights

    @property
    def choices(self) -> Hashable:
        """What was decided by looking at the weights."""
        return type(self).__name__

    @abstractmethod
    def pack(self, channels: Array) -> Array:
        """Pack the weights and the bias of these channels, which are whole vectors of `lanes`."""

    @abstractmethod
    def row_bytes(self, width: Dim, block: int) -> Dim:
        """Return the size of a staged row."""

    @abstractmethod
    def clear_margins(self, row: Value, shape: RowShape) -> None:
        """Write the padding of a row, once before any input is staged there."""

    @abstractmethod
    def clear(self, row: Value, shape: RowShape) -> None:
        """Stage a row that is all padding."""

    @abstractmethod
    def stage(self, row: Value, shape: RowShape, source: InputRow) -> None:
        """Convert a row of input."""

    @abstractmethod
    def convolve(
        self, rows: Sequence[Value], block: int, weights: Value, packed_channel: Index, lane: Index, x: Index
    ) -> list[Value]:
        """Return the sums of the tile that starts at output `x`, and at channel `lane` of the staged `rows`.

        `packed_channel` is that channel's place among those given to `pack`. `x` is a multiple of `tile`, or where the
        last tile of a row of fixed width slides back to.
        """

    def _best_tile(self, most: int) -> int:
        """Choose the width of tile, up to `most`, that repeats the least work."""
        width = self.window.output[1]
        if not isinstance(width, int):
            return max(most, 1)
        return min(range(max(min(most, width), 1), 0, -1), key=lambda tile: -(-width // tile) * (tile + 2))

    def _fill(self, row: Value, start: Dim, stop: Dim, column: Value) -> None:
        """Write one value to each of a range of a row's columns."""
        if start != stop:
            with self.code.loop(self.code.size(start), self.code.size(stop)) as x:
                self.code.store(column, row, x * column.lanes)
