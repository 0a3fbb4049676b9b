"""What NEON spells in its own way: dots that pick their left operand from a lane, and rounding to bytes.

Arm has no multiply that broadcasts from memory. So a tile loads a vector of steps from each of its rows, and holds
those while the right operand streams past them.
"""

from __future__ import annotations

from collections.abc import Sequence

from ulna.backends.cpu_acc.target.isa import Dot
from ulna.ir.scalar.dtypes import DType
from ulna.native.ir_builder import Function, Value

LANES = 4


def advance(code: Function, dot: Dot, sums: list[Value], rows: Sequence[Value], right: Value, steps: int) -> None:
    """Adds at most a vector of steps to a tile's `sums`. It reads only that many words of each row."""
    word = sums[0].element
    left = [code.resized(code.load(row, word, 0, steps), LANES) for row in rows]
    add_steps = _add_matrices if dot.height == 2 else _add_widened if dot.run < dot.group else _add_lanes
    add_steps(code, dot, sums, left, right, steps)


def _add_lanes(code: Function, dot: Dot, sums: list[Value], left: list[Value], right: Value, steps: int) -> None:
    """Add steps to the sums with `fmla` or `sdot`."""
    vectors = len(sums) // len(left)
    for step in range(steps):
        for v in range(vectors):
            weights = code.load(right, left[0].element, (step * vectors + v) * LANES, LANES)
            for r, row in enumerate(left):
                x, i = code.shuffle(row, [step] * LANES), r * vectors + v
                if dot.intrinsic:
                    sums[i] = _on_bytes(code, dot, sums[i], weights, x)
                else:
                    sums[i] = code.intrinsic("fmuladd", weights, x, sums[i])


def _add_widened(code: Function, dot: Dot, sums: list[Value], left: list[Value], right: Value, steps: int) -> None:
    """Add steps to the sums with `smlal` and `smlal2`, which each take half of a register of the right operand."""
    vectors = len(sums) // len(left)
    left = [code.convert("bitcast", row, "i16", LANES * dot.group) for row in left]
    for depth in range(steps * dot.group):
        for first in range(0, vectors, 2):
            both = code.load(right, "i16", (depth * vectors + first) * LANES, min(vectors - first, 2) * LANES)
            for v, weights in enumerate(code.pieces(both, LANES), first):
                for r, row in enumerate(left):
                    products = code.call(dot.intrinsic, "i32", LANES, weights, code.shuffle(row, [depth] * LANES))
                    sums[r * vectors + v] = code.binary("add", sums[r * vectors + v], products)


def _add_matrices(code: Function, dot: Dot, sums: list[Value], left: list[Value], right: Value, steps: int) -> None:
    """Add steps to `interleaved` sums with `smmla`, which takes two steps of two rows by two columns."""
    vectors = len(sums) // len(left)
    for step in range(0, steps, 2):
        pairs = [_halves(code, upper, lower, step // 2) for upper, lower in zip(left[::2], left[1::2], strict=True)]
        for column_pair in range(2 * vectors):
            v, half = divmod(column_pair, 2)
            weights = code.load(right, "i32", (step * vectors + column_pair) * LANES, LANES)
            for p, pair in enumerate(pairs):
                i = (2 * p + half) * vectors + v
                sums[i] = _on_bytes(code, dot, sums[i], pair, weights)


def interleaved(code: Function, sums: Sequence[Value], vectors: int) -> list[Value]:
    """Turn each two rows of four sums into two squares of two by two. Doing it again undoes it."""
    return [
        _halves(code, sums[upper + v], sums[upper + vectors + v], half)
        for upper in range(0, len(sums), 2 * vectors)
        for half in (0, 1)
        for v in range(vectors)
    ]


def _halves(code: Function, a: Value, b: Value, half: int) -> Value:
    a, b = (code.convert("bitcast", each, "i64", 2) for each in (a, b))
    return code.convert("bitcast", code.shuffle(a, [half, 2 + half], b), "i32", LANES)


def _on_bytes(code: Function, dot: Dot, total: Value, *operands: Value) -> Value:
    return code.call(dot.intrinsic, "i32", LANES, total, *(code.convert("bitcast", x, "i8", 16) for x in operands))


def rounded_to_bytes(code: Function, x: Value, dtype: DType, zero_point: int) -> Value:
    """Round to even, and saturate. NaN gives the zero point. The result is filled out to a multiple of eight lanes."""
    whole = [code.call("llvm.aarch64.neon.fcvtns.v4i32.v4f32", "i32", LANES, each) for each in code.pieces(x, LANES)]
    words = [code.call("llvm.aarch64.neon.sqxtn.v4i16", "i16", LANES, each) for each in whole]
    words += [Value("poison", "i16", LANES)] * (len(words) % 2)
    shifted = code.intrinsic("sadd.sat", code.joined(words), code.constant(zero_point, "i16"))
    narrow = f"llvm.aarch64.neon.{'sqxtn' if dtype.kind == 'i' else 'sqxtun'}.v8i8"
    return code.joined([code.call(narrow, "i8", 8, each) for each in code.pieces(shifted, 8)])


def first_bytes(code: Function, x: Value, count: int) -> Value:
    """Cut a vector of bytes short.

    Four are taken as one word: LLVM would widen a vector of four bytes, only to narrow it again for the store.
    """
    if count != 4:
        return code.resized(x, count)
    return code.convert("bitcast", code.lane(code.convert("bitcast", x, "i32", x.lanes // 4), 0), "i8", count)
