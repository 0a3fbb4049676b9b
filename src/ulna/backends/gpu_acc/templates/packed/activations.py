"""Makes rows ready for a product with packed weights: in a launch of their own, or in each group's local memory.

A rounded row has the bytes of each piece in the order of `Run.bytes`, and then the bits of each block's unit.
"""

from __future__ import annotations

from dataclasses import replace

from ulna.backend import Step
from ulna.backends.gpu_acc.codegen.dots import VECTOR
from ulna.backends.gpu_acc.codegen.elements import Lanes, Point, evaluate, joined_words
from ulna.backends.gpu_acc.codegen.source import Index, KernelBuilder, Routine
from ulna.backends.gpu_acc.opencl.device import DeviceLimits
from ulna.backends.gpu_acc.templates.packed.operands import Operands
from ulna.compiler.fusion.kernels import Buffer, is_fold
from ulna.compiler.fusion.variation import fixed_along_row
from ulna.ir import scalar
from ulna.ir.labels import label
from ulna.ir.reference.packed import LEAST_ROUNDED
from ulna.ir.scalar import Expr
from ulna.ir.scalar.dtypes import FLOAT32, INT32, UINT32

_ROUNDER = "0x1.8p23f"
"""Adding it rounds a small float to the nearest integer, and leaves that in the low bits."""


def rounding(limits: DeviceLimits, operands: Operands, target: Buffer) -> Routine:
    """Write the launch that rounds all the rows. An item is a piece, and looks through the whole of its block."""
    code, layout, source = KernelBuilder(limits, target), operands.layout, operands.stored
    space = operands.rows, operands.pieces
    row, piece = map(code.named, code.unravel(code.begin(operands.rows * operands.pieces)[0], space))
    block, largest = code.named(piece // (layout.block // operands.piece)), code.let("uint", 0)
    with code.loop(0, layout.block, VECTOR) as at:
        _take_largest(code, largest, vector_of(code, source, Point([row, block * layout.block + at], VECTOR)))
    values = [x for point in _points(operands, row, piece) for x in vector_of(code, source, point)]
    _store_rounded(code, operands, code.argument(target), row * operands.row_words, piece, values, largest)
    kernel, size = operands.kernels[0], operands.rows * layout.depth
    name = label("round to int8 {}", (operands.rows, layout.depth))
    return replace(code.routine(name, kernel), step=Step(name, kernel.sources, 4 * size, 4 * size + target.bytes))


def staged_vectors(operands: Operands) -> int:
    """Count the 128-bit vectors of local memory that a `StagedRow` takes."""
    return operands.row_words // VECTOR + operands.rounds * -(-operands.pieces // VECTOR)


class StagedRow:
    """A row that all the work-items of a group compute into `buffer`, which is at the start of the pool.

    Making it issues the loads, so that others can be put in flight before `finish` waits for them.
    """

    def __init__(self, code: KernelBuilder, operands: Operands, row: Index) -> None:
        self._code, self._operands, self._row, self._source = code, operands, row, operands.computed
        self.buffer = Buffer(INT32 if operands.rounds else FLOAT32, operands.row_words)
        code.keep_in_pool(self.buffer, 0, operands.row_words // VECTOR)
        loads = [part for part in scalar.walk(self._source, stop=is_fold) if part.op == "load"]
        self._pieces: list[tuple[Index, str, list[Point]]] = []
        for first in range(0, operands.pieces, code.group_size):
            piece, is_real = code.split_lane + first, ""
            if first + code.group_size > operands.pieces:
                piece, is_real = code.below(piece, operands.pieces), f"{piece} < {operands.pieces}"
            points = _points(operands, row, piece)
            self._pieces.append((piece, is_real, points))
            for point in points:
                for part in loads:
                    if part.args[0].op == "index":
                        evaluate(code, part, point)

    def finish(self) -> None:
        code, line = self._code, Point([self._row, 0])
        fixed = {part: evaluate(code, part, line) for part in fixed_along_row(self._source)}
        values = []
        for _, _, points in self._pieces:
            for point in points:
                point.known.update(fixed)
            values.append([x for point in points for x in vector_of(code, self._source, point)])
        if self._operands.rounds:
            self._round(values)
        else:
            for (piece, is_real, _), own in zip(self._pieces, values, strict=True):
                with code.when(is_real):
                    code.do(f"((local float4*){code.argument(self.buffer)})[{piece}] = (float4)({', '.join(own)});")
        code.barrier()

    def _round(self, values: list[Lanes]) -> None:
        code, operands = self._code, self._operands
        maxima, in_block = Buffer(UINT32, operands.pieces), operands.layout.block // operands.piece
        code.keep_in_pool(maxima, operands.row_words // VECTOR, staged_vectors(operands))
        for (piece, is_real, _), own in zip(self._pieces, values, strict=True):
            _take_largest(code, largest := code.let("uint", 0), own)
            with code.when(is_real):
                code.do(f"{code.argument(maxima)}[{piece}] = {largest};")
        code.barrier()
        for (piece, is_real, _), own in zip(self._pieces, values, strict=True):
            largest, first = code.let("uint", 0), code.named(piece // in_block * in_block)
            with code.loop(0, in_block) as other:
                code.do(f"{largest} = max({largest}, {code.argument(maxima)}[{first + other}]);")
            with code.when(is_real):
                _store_rounded(code, operands, code.argument(self.buffer), 0, piece, own, largest)


def vector_of(code: KernelBuilder, source: Expr, point: Point) -> Lanes:
    values = evaluate(code, source, point)
    return values * (point.lanes // len(values))


def _points(operands: Operands, row: Index, piece: Index) -> list[Point]:
    return [Point([row, piece * operands.piece + at], VECTOR) for at in range(0, operands.piece, VECTOR)]


def _take_largest(code: KernelBuilder, largest: str, values: Lanes) -> None:
    """Keep the bits of the largest magnitude, among which a NaN's are the greatest."""
    for each in values:
        code.do(f"{largest} = max({largest}, as_uint({each}) & 0x7fffffffU);")


def _store_rounded(
    code: KernelBuilder, operands: Operands, pointer: str, start: Index, piece: Index, values: Lanes, bits: str
) -> None:
    """Store a piece, given the bits of its block's largest magnitude. The block's first piece stores the unit."""
    layout, largest, count = operands.layout, code.let("float", f"as_float({bits})"), operands.piece // 4
    inverse = code.let("float", f"{largest} >= {LEAST_ROUNDED.hex()}f ? 127.0f / {largest} : 0.0f")
    integers = [code.let("int", f"as_int({each} * {inverse} + {_ROUNDER})") for each in values]
    words = joined_words([each for word in range(count) for each in integers[word::count]], 1)
    type_ = f"int{count}" if count > 1 else "int"
    code.do(
        f"*({code.space_of(pointer)} {type_}*)({pointer} + {start + piece * count}) = ({type_})({', '.join(words)});"
    )
    in_block = layout.block // operands.piece
    with code.when(f"{piece % in_block} == 0"):
        place = start + layout.depth // 4 + piece // in_block
        code.do(f"{pointer}[{place}] = as_int({largest} / 127.0f + ({largest} - {largest}));")
