"""The register tile of a matrix product: its shape, which `tile_choice` picks, and the loop that fills it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ulna.backends.cpu_acc.codegen.arithmetic import storage_of
from ulna.backends.cpu_acc.codegen.frame import CACHE_LINE, Frame
from ulna.backends.cpu_acc.codegen.summation import summing
from ulna.backends.cpu_acc.target import by_lane, dots
from ulna.backends.cpu_acc.target.isa import Dot
from ulna.compiler.fusion.summation import PRODUCTS
from ulna.ir import dims
from ulna.ir.dims import Dim, Formula
from ulna.native.ir_builder import Index, Value

_UNROLL = 4

_HALF_STEPS = 16
"""Steps, of two terms each, that are summed in float16. The error grows with their number, but widening their sums
takes as long as five of them on Neoverse N1."""

ANY_SIZE = 6720
"""Stands for a size that is not known. Every height of tile divides it, so it favours none."""


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int
    lanes: int
    dot: Dot

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def step_bytes(self) -> int:
        """The bytes of the right operand that one dot takes."""
        return 4 * self.columns


@dataclass(frozen=True)
class Row:
    """A row of the left operand: where its 32-bit words are, and what the dot adds to each sum beyond its products."""

    address: Value
    excess: Value | None = None


@dataclass(frozen=True)
class Ahead:
    """Memory for a tile to prefetch, so many bytes with each step."""

    address: Value
    step_bytes: int


def next_panel(code: Frame, tile: Tile, panel: Value, steps: Dim, rows: Dim, tile_number: Index) -> Ahead:
    """The first few tiles down a panel each prefetch a part of the one that follows it."""
    parts = 1 << min(-(-likely(rows) // tile.rows), 4).bit_length() - 1
    size = steps * tile.step_bytes
    start = code.size(size) + code.minimum(tile_number, parts - 1) * code.size(size // parts)
    return Ahead(code.offset(panel, "i8", start), tile.step_bytes // parts)


def heights(code: Frame, tile: Tile, shorter: Sequence[int], remaining: Index) -> Iterator[int]:
    """Writes its body once for each height, of which the least that covers the `remaining` rows runs."""
    if not shorter:
        yield tile.rows
        return
    for fits in code.either(code.compare("sle", remaining, shorter[0])):
        yield from shorter[:1] if fits else heights(code, tile, shorter[1:], remaining)


def likely(size: Dim) -> int:
    """Estimate a size, for choosing a tile.

    A dynamic size is taken to be what a batch of one gives, or, if that says too little, to suit any tile.
    """
    if not isinstance(size, Formula):
        return size
    symbols = dims.symbols_of(size)
    least = dims.Sizes(dict.fromkeys(symbols, 1))(size)
    return least if len(symbols) == 1 and least >= 16 else ANY_SIZE


def multiply(
    code: Frame,
    tile: Tile,
    initial: Sequence[Value],
    rows: Sequence[Row],
    right: Value,
    steps: Dim,
    ahead: Sequence[Ahead],
) -> list[Value]:
    """Return `initial` plus `steps` dots, row by row. `right` points to `[steps][columns]` words."""
    if tile.dot.is_by_lane:
        return (_multiply_in_halves if tile.dot.is_half else _multiply_by_lane)(
            code, tile, initial, rows, right, steps, ahead
        )
    word = storage_of(tile.dot.total)
    sums = _starting_sums(code, initial, rows)

    def step(left: list[Value], right: Value, at: int) -> None:
        weights = [code.load(right, word, at * tile.columns + v * tile.lanes, tile.lanes) for v in range(tile.vectors)]
        for r, row in enumerate(left):
            x = code.splat(code.load(row, word, at), tile.lanes)
            line = slice(r * tile.vectors, (r + 1) * tile.vectors)
            sums[line] = dots.row_of_dots(code, tile.dot, sums[line], x, weights)

    def pair_of_steps(left: list[Value], right: Value, at: int) -> None:
        for r, row in enumerate(left):
            xs = [code.splat(code.load(row, word, at + i), tile.lanes) for i in range(2)]
            for v in range(tile.vectors):
                places = [code.offset(right, word, (at + i) * tile.columns + v * tile.lanes) for i in range(2)]
                sums[r * tile.vectors + v] = dots.paired_dot(code, sums[r * tile.vectors + v], xs, places)

    advance, stride = (pair_of_steps, 2) if tile.dot.is_paired else (step, 1)
    is_edge = len(rows) < tile.rows and code.is_hand_tuned  # it runs once in a panel, so unrolling would only make code
    for at, count in _rounds(code, sums, steps, _unroll(steps, stride), stride, ahead, is_unrolled=not is_edge):
        left, weights = (
            [code.offset(row.address, word, at) for row in rows],
            code.offset(right, word, at * tile.columns),
        )
        for extra in range(0, count, stride):
            advance(left, weights, extra)
    return sums


def _multiply_by_lane(
    code: Frame,
    tile: Tile,
    initial: Sequence[Value],
    rows: Sequence[Row],
    right: Value,
    steps: Dim,
    ahead: Sequence[Ahead],
) -> list[Value]:
    dot = tile.dot
    filled = [*rows, *[rows[-1]] * (-len(rows) % dot.height)]
    sums = _starting_sums(code, initial, filled)
    if dot.height > 1:
        sums = by_lane.interleaved(code, sums, tile.vectors)
    _add_by_lane(code, tile, sums, [row.address for row in filled], right, steps, ahead)
    if dot.height > 1:
        sums = by_lane.interleaved(code, sums, tile.vectors)
    return sums[: len(rows) * tile.vectors]


def _add_by_lane(
    code: Frame, tile: Tile, sums: list[Value], rows: Sequence[Value], right: Value, steps: Dim, ahead: Sequence[Ahead]
) -> None:
    """Add a vector of steps at a time, and then the rest one by one, so that nothing is read past the end of a row."""
    unrolled = by_lane.unrolled_steps(code.isa, tile.dot, len(sums), len(rows), steps)
    for at, count in _rounds(code, sums, steps, unrolled, tile.dot.height, ahead):
        by_lane.advance(code, tile.dot, sums, rows, code.offset(right, "i32", at * tile.columns), at, count)


def _multiply_in_halves(
    code: Frame,
    tile: Tile,
    initial: Sequence[Value],
    rows: Sequence[Row],
    right: Value,
    steps: Dim,
    ahead: Sequence[Ahead],
) -> list[Value]:
    """Sum blocks of steps in float16, and add each to float32 totals, so that the error does not grow with the depth.

    The totals lie on the stack, since a block's sums fill the registers.
    """
    assert isinstance(steps, int)

    def block(first: Index, count: int) -> list[Value]:
        zero = code.convert("bitcast", code.constant(0, "i16", 2 * tile.lanes), "half")
        parts = [zero] * (len(rows) * tile.vectors // 2)
        left = [code.offset(row.address, "i32", first) for row in rows]
        fetched = [Ahead(code.offset(each.address, "i8", first * each.step_bytes), each.step_bytes) for each in ahead]
        _add_by_lane(code, tile, parts, left, code.offset(right, "i32", first * tile.columns), count, fetched)
        return [half for part in parts for half in code.pieces(part, tile.lanes)]

    def added(total: Value, part: Value) -> Value:
        return code.binary("fadd", total, code.convert("fpext", part, "float"))

    sums = _starting_sums(code, initial, rows)
    if steps <= _HALF_STEPS:
        return [*map(added, sums, block(0, steps))]
    totals, whole = code.stack("float", len(sums) * tile.lanes), steps // _HALF_STEPS * _HALF_STEPS
    for i, each in enumerate(sums):
        code.store(each, totals, i * tile.lanes)
    for start, stop, count in (0, whole, _HALF_STEPS), (whole, steps, steps - whole):
        if count:
            with code.loop(start, stop, count) as first:
                for i, part in enumerate(block(first, count)):
                    code.store(
                        added(code.load(totals, "float", i * tile.lanes, tile.lanes), part), totals, i * tile.lanes
                    )
    return [code.load(totals, "float", i * tile.lanes, tile.lanes) for i in range(len(sums))]


def _rounds(
    code: Frame,
    sums: list[Value],
    steps: Dim,
    most: int,
    least: int,
    ahead: Sequence[Ahead],
    *,
    is_unrolled: bool = True,
) -> Iterator[tuple[Index, int]]:
    """A loop over `most` steps at a time, and one over the rest by `least`. Gives the first step, and how many.

    Unless it `is_unrolled`, one loop takes them all by `least`, in the same blocks and so with the same rounding.
    """
    whole = steps // most * most
    loops = [(0, whole, most, ahead), (whole, steps, least, ())] if is_unrolled else [(0, steps, least, ahead)]
    with summing(code, PRODUCTS, sums, [steps], most, terms=most) as (_, clip):
        for start, stop, count, fetched in loops:
            if start != stop:
                with code.loop(clip(start), clip(stop), count, carry=sums) as at:
                    prefetch(code, fetched, at, count)
                    yield at, count


def _starting_sums(code: Frame, initial: Sequence[Value], rows: Sequence[Row]) -> list[Value]:
    return [each if row.excess is None else code.binary("sub", each, row.excess) for row in rows for each in initial]


def prefetch(code: Frame, ahead: Sequence[Ahead], at: Index, steps: int) -> None:
    for each in ahead:
        start = code.offset(each.address, "i8", at * each.step_bytes)
        for line in range(0, steps * each.step_bytes, CACHE_LINE):
            code.prefetch(code.offset(start, "i8", line))


def _unroll(steps: Dim, stride: int) -> int:
    return next((n for n in (_UNROLL, 3) if n % stride == 0 and dims.exact_quotient(steps, n) is not None), 2)
