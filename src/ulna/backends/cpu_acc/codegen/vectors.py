"""Work across the lanes of vectors: reductions and transposes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ulna.native.ir_builder import Function, Value

Combine: TypeAlias = Callable[[Value, Value], Value]


def combined_lanes(code: Function, combine: Combine, x: Value) -> Value:
    """Reduce a vector of `2**n` lanes to a scalar, by halves."""
    while x.lanes > 1:
        x = combine(*code.pieces(x, x.lanes // 2))
    return x


def each_combined(code: Function, combine: Combine, vectors: Sequence[Value]) -> Value:
    """Reduce each of as many vectors as they have lanes, into one lane of the result."""
    distance = 1
    while len(vectors) > 1:
        vectors = [combine(*_exchanged(code, a, b, distance)) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
        distance *= 2
    return vectors[0]


def transposed(code: Function, rows: Sequence[Value]) -> list[Value]:
    """Transpose a square of `2**n` vectors."""
    rows, distance = list(rows), 1
    while distance < len(rows):
        for upper in (each for each in range(len(rows)) if not each & distance):
            rows[upper], rows[upper + distance] = _exchanged(code, rows[upper], rows[upper + distance], distance)
        distance *= 2
    return rows


def _exchanged(code: Function, a: Value, b: Value, distance: int) -> tuple[Value, Value]:
    """Swap the odd groups of `distance` lanes in `a` with the even ones in `b`."""
    lanes = range(a.lanes)
    low = [a.lanes + lane - distance if lane & distance else lane for lane in lanes]
    return code.shuffle(a, low, b), code.shuffle(a, [pick + distance for pick in low], b)
