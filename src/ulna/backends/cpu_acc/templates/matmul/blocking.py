"""Cuts a matrix product into tasks, each a block of rows by a run of panels."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from ulna.backends.cpu_acc.codegen.frame import THREADS, Frame
from ulna.backends.cpu_acc.templates.matmul.tiles import Tile
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.native.ir_builder import Index, Value

_STAGED_COLUMNS = 128
"""Beside this many columns, staging the rows once more costs less than a slow thread would."""

_LEAST_TILES = 3
"""A thread with fewer tiles of rows would use up the panels faster than another core's cache can give them."""

MOST_PLANNED = 32
"""What has rows enough for this many threads is always divided by rows, which takes less code to work out."""

_HALVINGS = (1, 2, 4, 8)


@dataclass(frozen=True)
class Block:
    """Rows `first` to `stop`, at most `capacity`, by a range of panels.

    With `ends`, the first panel starts at one row and the last stops at another. Other tasks have the rest of those.
    """

    first: Index
    stop: Index
    capacity: Dim
    panels: tuple[Index, Index]
    ends: tuple[Index, Index] | None = None
    is_followed: Dim = 1
    """Whether the same thread is likely to take the next panel, as 0 or 1."""

    def lead(self, code: Frame, panel: Index) -> Index:
        """Return how many panels ahead to prefetch: 1, or 0 where that one is another thread's."""
        if self.is_followed == 1:
            return 1
        return code.select(code.compare("slt", panel + 1, self.panels[1]), 1, code.size(self.is_followed))

    def each_panel(self, code: Frame, carry: list[Value] | None = None) -> Iterator[tuple[Index, Index, Index]]:
        """Loop over the panels, giving each with its first row and the row to stop at."""
        low, high = self.panels
        with code.loop(low, high, carry=carry) as panel:
            first, stop = self.first, self.stop
            if self.ends:
                first = code.select(code.compare("eq", panel, low), self.ends[0], first)
                stop = code.select(code.compare("eq", panel + 1, high), self.ends[1], stop)
            yield panel, first, stop


class Blocks:
    """A product's division into about `parts` tasks of at most `most_rows`.

    Threads divide the rows of a tall product, and each reads all the panels. Otherwise they form *teams*, so that each
    reads as little as it can. A team has a strip of the rows, and its threads share that out evenly, tile by tile down
    one panel after another.

    `staging_cost` is what it costs to make a row ready, as a multiple of reading a column, or 0 if it is ready.
    """

    def __init__(
        self, code: Frame, tile: Tile, rows: Dim, columns: Dim, parts: Dim, most_rows: Dim, *, staging_cost: int
    ) -> None:
        self._code, self._tile, self._rows = code, tile, rows
        self._tiles, self._panels = dims.ceil_div(rows, tile.rows), dims.ceil_div(columns, tile.columns)
        least = dims.ceil_div(self._tiles, dims.ceil_div(most_rows, tile.rows))
        self._teams, self._across, self._down = _grid(tile, rows, columns, parts, least, staging_cost)
        self.tasks = self._teams * self._across * self._down
        self.capacity = dims.ceil_div(self._tiles, self._teams * self._down) * tile.rows
        """The most rows that a task's tiles cover."""

    def of_task(self, task: Index, *, whole_panels: bool = False) -> Block:
        code, height = self._code, self._tile.rows
        team, across, down = code.unravel_task(task, [self._teams, self._across, self._down])
        top, bottom = code.share(team * code.size(self._down) + down, self._teams * self._down, self._tiles)
        first, stop = top * height, code.minimum(bottom * height, code.size(self._rows))
        if whole_panels or self._across == 1 or self._tiles == 1:
            return Block(first, stop, self.capacity, code.share(across, self._across, self._panels))
        count = bottom - top
        with code.dividing_up_to(self._across, self._panels, self._tiles):
            start, end = (
                each * code.size(self._panels) * count // code.size(self._across) for each in (across, across + 1)
            )
            low, high = start // count, (end + count - 1) // count
        ends = first + (start - low * count) * height, code.minimum(first + (end - (high - 1) * count) * height, stop)
        is_followed = dims.clamp(dims.maximum(self._teams * self._across - code.threads, 2 - self._across), 0, 1)
        return Block(first, stop, self.capacity, (low, high), ends, is_followed)


@functools.lru_cache(64)
def _grid(tile: Tile, rows: Dim, columns: Dim, parts: Dim, least: Dim, staging_cost: int) -> tuple[Dim, Dim, Dim]:
    """Count the teams, and the tasks across and down each team's strip. There must be `least` blocks of rows."""
    threads = THREADS.dim
    tiles, panels = dims.ceil_div(rows, tile.rows), dims.ceil_div(columns, tile.columns)
    busy = dims.minimum(parts, threads)
    is_wide = dims.clamp(columns - max(staging_cost, 1) * rows, 0, 1)
    is_shared = dims.maximum(is_wide, dims.clamp(_LEAST_TILES * dims.minimum(busy, MOST_PLANNED) - tiles, 0, 1))
    strips: Dim = 0
    if is_shared != 1:
        strips = dims.minimum(dims.maximum(dims.round_up(least, threads), parts), tiles)
        strips = dims.if_negative(parts - 2, least, strips)
    if is_shared == 0:
        return 1, 1, strips
    teams = teams_for(rows, columns, tiles, busy)
    down = dims.maximum(dims.minimum(dims.ceil_div(least, teams), tiles // teams), 1)
    members = busy // teams
    most = dims.minimum(panels, columns // (staging_cost * _STAGED_COLUMNS)) if staging_cost else panels
    across = members * dims.maximum(dims.minimum(parts // busy, most // members), 1)
    across = dims.minimum(across, panels * dims.maximum(tiles // (teams * down), 1))
    return 1 + is_shared * (teams - 1), 1 + is_shared * (across - 1), strips + is_shared * (down - strips)


def teams_for(rows: Dim, columns: Dim, tiles: Dim, threads: Dim) -> Dim:
    """Double the teams for as long as that divides the threads, and spares each more rows than it adds columns."""
    teams: Dim = 1
    for count in _HALVINGS:
        gain = dims.minimum(rows * threads - 2 * count**2 * columns, tiles - 2 * count + 1)
        if dims.bounds(gain)[1] > 0:
            teams += count * dims.clamp(dims.minimum(gain, 1 - threads % (2 * count)), 0, 1)
    return teams
