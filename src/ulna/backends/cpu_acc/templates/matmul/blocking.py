"""Cuts a matrix product into tasks, each a block of rows by a block of panels."""

from __future__ import annotations

from ulna.backends.cpu_acc.codegen.frame import Frame
from ulna.backends.cpu_acc.templates.matmul.tiles import Tile
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.native.ir_builder import Index

_STAGED_COLUMNS = 128
"""Beside this many columns, staging the rows once more costs less than a slow thread would."""


class Blocks:
    """A product's division into about `parts` tasks of at most `most_rows`.

    Threads divide the larger operand, and each reads all of the other.

    `staging_cost` is what it costs to make a row ready, as a multiple of reading a column, or 0 if it is ready.
    """

    def __init__(
        self, code: Frame, tile: Tile, rows: Dim, columns: Dim, parts: Dim, most_rows: Dim, *, staging_cost: int
    ) -> None:
        self._code, self._tile, self._rows = code, tile, rows
        self._tiles, self._panels = dims.ceil_div(rows, tile.rows), dims.ceil_div(columns, tile.columns)
        least = dims.ceil_div(self._tiles, dims.ceil_div(most_rows, tile.rows))
        across = dims.minimum(parts, self._panels)
        if staging_cost:  # every block of columns stages the rows again
            each = dims.maximum(columns // (staging_cost * _STAGED_COLUMNS * code.threads), 1)
            across = dims.minimum(across, each * code.threads)
        down = dims.minimum(dims.maximum(dims.round_up(least, code.threads), parts), self._tiles)
        down = dims.if_negative(parts - 2, least, down)
        tallness = max(staging_cost, 1) * rows - columns
        self._across, self._down = dims.if_negative(tallness, across, 1), dims.if_negative(tallness, least, down)
        self.tasks = self._across * self._down
        self.capacity = dims.ceil_div(self._tiles, self._down) * tile.rows
        """The most rows that a task's tiles cover."""

    def of_task(self, task: Index) -> tuple[Index, Index, tuple[Index, Index]]:
        """The first row, the row to stop at, and the range of panels."""
        code, height = self._code, self._tile.rows
        across, down = code.unravel_task(task, [self._across, self._down])
        first, last = code.share(down, self._down, self._tiles)
        stop = code.minimum(last * height, code.size(self._rows))
        return first * height, stop, code.share(across, self._across, self._panels)
