"""The register tile of a matrix product: its shape, and the loop that fills it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ulna import dims
from ulna.backends.cpu_acc.arithmetic import storage_of
from ulna.backends.cpu_acc.assembler import Index, Value
from ulna.backends.cpu_acc.frame import CACHE_LINE, Frame
from ulna.backends.cpu_acc.isa import Dot, Isa
from ulna.dims import Dim, Formula

_MOST_ROWS = 8
"""Each row has a pointer, and x86-64 has few registers for them."""

_UNROLL = 4

_LATENCY = 8
"""Multiply-adds in flight: two units, four cycles each. A tile with fewer sums waits."""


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
        """Of the right operand, for one dot."""
        return 4 * self.columns


def choose_tile(isa: Isa, dot: Dot, rows: Dim, columns: Dim) -> Tile:
    """The shape that wastes least on ragged edges, and has the fewest loads for each multiply."""
    rows, columns = _likely(rows), _likely(columns)
    spare = 1 if dot.intrinsic or (dot.group == 1 and "fma" in isa.features) else 2  # else products need a register

    def cost(tile: Tile) -> float:
        sums, loads = tile.rows * tile.vectors, tile.rows + tile.vectors
        step = max(sums, loads, _LATENCY) + tile.rows / 8 + tile.vectors / 3  # the right operand streams from further
        return -(-rows // tile.rows) * -(-columns // tile.columns) * step

    most_vectors = max(1, min(columns // isa.lanes, 8))
    shapes = ((r, v) for r in range(1, _MOST_ROWS + 1) for v in range(1, most_vectors + 1))
    fitting = (Tile(r, v, isa.lanes, dot) for r, v in shapes if r * v + (v if r > 1 else 1) + spare <= isa.registers)
    return min(fitting, key=cost)


def _likely(size: Dim) -> int:
    """A dynamic size is taken to be what a batch of one gives, or, if that says too little, to suit any tile."""
    if not isinstance(size, Formula):
        return size
    least = dims.Sizes(dict.fromkeys(dims.symbols_of(size), 1))(size)
    return least if least >= 32 else 6720


def multiply(
    code: Frame, tile: Tile, sums: list[Value], left: Sequence[Value], right: Value, steps: Dim, ahead: Value | None
) -> None:
    """Adds `steps` dots to `sums`, which are row by row.

    `left` has a pointer to each row's 32-bit words, and `right` points to `[steps][columns]` words. Meanwhile a
    quarter as many bytes are prefetched from `ahead`.
    """
    word = storage_of(tile.dot.total)

    def step(at: Index) -> None:
        weights = [code.load(right, word, at * tile.columns + v * tile.lanes, tile.lanes) for v in range(tile.vectors)]
        for r, row in enumerate(left):
            x = code.splat(code.load(row, word, at), tile.lanes)
            for v, weight in enumerate(weights):
                sums[r * tile.vectors + v] = dot(code, tile.dot, sums[r * tile.vectors + v], x, weight)

    unroll = _unroll(steps)
    whole = steps // unroll * unroll
    if whole != 0:
        with code.loop(0, code.size(whole), unroll, carry=sums) as at:
            if ahead is not None:
                for line in range(0, unroll * tile.step_bytes // 4, CACHE_LINE):
                    code.prefetch(code.offset(ahead, "i8", at * (tile.step_bytes // 4) + line))
            for extra in range(unroll):
                step(at + extra)
    if whole != steps:
        with code.loop(code.size(whole), code.size(steps), carry=sums) as at:
            step(at)


def _unroll(steps: Dim) -> int:
    return next((n for n in (_UNROLL, 3, 2) if dims.exact_quotient(steps, n) is not None), 2)


def dot(code: Frame, kind: Dot, total: Value, left: Value, right: Value) -> Value:
    if kind.group == 1:
        return code.intrinsic("fmuladd", left, right, total)
    lanes = total.lanes
    left, right = (code.convert("bitcast", each, storage_of(kind.right), lanes * kind.group) for each in (left, right))
    if kind.intrinsic:
        return code.call(kind.intrinsic, "i32", lanes, total, left, right)
    if kind.instruction:
        # As one unit: given the two apart, LLVM regroups the additions of an unrolled loop and runs out of registers.
        both = f"{{{total.type}, {total.type}}}"
        text = f'asm sideeffect "{kind.instruction} $2, $3, $1; vpaddd $1, $0, $0", "=v,=v,v,v,0"'
        pair = code.emit(both, 1, f"call {both} {text}({left}, {right}, {total}) nounwind")
        return code.emit("i32", lanes, f"extractvalue {pair}, 0")
    products = code.binary("mul", code.convert("sext", left, "i32"), code.convert("sext", right, "i32"))
    even, odd = (code.shuffle(products, range(start, 2 * lanes, 2)) for start in (0, 1))
    return code.binary("add", total, code.binary("add", even, odd))
