"""The inner step of a matrix product, as each kind of `Dot` spells it."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.backends.cpu_acc.codegen.arithmetic import storage_of
from ulna.backends.cpu_acc.codegen.frame import Frame
from ulna.backends.cpu_acc.target.isa import Dot
from ulna.native.ir_builder import Value

PAIRED_LIMIT = 2**14
"""A paired dot adds its operands in 16 bits, so each must be smaller than this."""


def dot(code: Frame, kind: Dot, total: Value, left: Value, right: Value) -> Value:
    if kind.group == 1:
        return code.intrinsic("fmuladd", left, right, total)
    lanes = total.lanes
    if kind.is_half:
        return code.call(kind.intrinsic, "half", lanes, left, right, total)
    element = "bfloat" if kind.is_rounded else storage_of(kind.right)
    left, right = (code.convert("bitcast", each, element, lanes * kind.group) for each in (left, right))
    if kind.intrinsic:
        return code.call(kind.intrinsic, total.element, lanes, total, left, right)
    if kind.instruction:
        # As one unit: given the two apart, LLVM regroups the additions of an unrolled loop and runs out of registers.
        both = f"{{{total.type}, {total.type}}}"
        steps, constraints, operands = "$3, $2, $1", "=v,=v,v,v,0", f"{left}, {right}, {total}"
        if kind.group == 4:  # the ones that add neighbouring pairs stay in memory, since a tile takes every register
            steps, constraints = f"{steps}; vpmaddwd $5, $1, $1", f"{constraints},m"
            operands += f", {code.constant(1, 'i16', 2 * lanes)}"
        text = f'asm sideeffect "{kind.instruction} {steps}; vpaddd $1, $0, $0", "{constraints}"'
        pair = code.emit(both, 1, f"call {both} {text}({operands}) nounwind")
        return code.emit("i32", lanes, f"extractvalue {pair}, 0")
    products = code.binary("mul", code.convert("sext", left, "i32"), code.convert("sext", right, "i32"))
    even, odd = (code.shuffle(products, range(start, 2 * lanes, 2)) for start in (0, 1))
    return code.binary("add", total, code.binary("add", even, odd))


def row_of_dots(code: Frame, kind: Dot, totals: Sequence[Value], left: Value, right: Sequence[Value]) -> list[Value]:
    """Add a step to each sum of a row. It is the last use of `left`."""
    if not kind.instruction or kind.group == 4 or len(totals) < 2:
        return [dot(code, kind, total, left, each) for total, each in zip(totals, right, strict=True)]
    sums = [dot(code, kind, total, left, each) for total, each in zip(totals[:-2], right, strict=False)]
    # With both multiplies before both additions, Zen 3 puts fewer additions on the multipliers' units, and gains 4%.
    steps = f"{kind.instruction} $4, $3, $2; {kind.instruction} $5, $3, $3; vpaddd $2, $0, $0; vpaddd $3, $1, $1"
    four, operands = f"{{{', '.join([left.type] * 4)}}}", ", ".join(map(str, [*right[-2:], *totals[-2:], left]))
    both = code.emit(four, 1, f'call {four} asm sideeffect "{steps}", "=&v,=&v,=&v,=&v,v,v,0,1,3"({operands}) nounwind')
    return [*sums, *(code.emit("i32", left.lanes, f"extractvalue {both}, {i}") for i in (0, 1))]


def paired_dot(code: Frame, total: Value, left: Sequence[Value], right: Sequence[Value]) -> Value:
    """Add two steps to a sum, from two vectors of the left operand and the addresses of two of the right."""
    three = f"{{{', '.join([total.type] * 3)}}}"
    steps = "vpaddw $6, $3, $1; vpaddw $5, $4, $2; vpmaddwd $1, $2, $1; vpaddd $1, $0, $0"
    operands = [*map(str, left), *(f"ptr elementtype({total.type}) {each.text}" for each in right), str(total)]
    call = f'call {three} asm sideeffect "{steps}", "=v,=&v,=&v,v,v,*m,*m,0"({", ".join(operands)}) nounwind'
    return code.emit("i32", total.lanes, f"extractvalue {code.emit(three, 1, call)}, 0")


def row_excess(code: Frame, kind: Dot, row: Value, words: int) -> Value:
    """What the dot adds to each sum of this row, which is filled out with zeros to whole vectors."""
    if kind.is_paired:
        return _sum_of_pairs(code, row, words)
    return code.binary("mul", _sum_of_bytes(code, row, words), code.constant(-kind.offset, "i32"))


def _sum_of_bytes(code: Frame, row: Value, words: int) -> Value:
    lanes, kind = code.isa.lanes, code.isa.byte_dot
    assert kind is not None
    total = [code.constant(0, "i32", lanes)]
    with code.loop(0, words, lanes, carry=total) as at:
        total[0] = dot(code, kind, total[0], code.load(row, "i32", at, lanes), code.constant(1, "i8", 4 * lanes))
    return code.call(f"llvm.vector.reduce.add.{total[0].suffix}", "i32", 1, total[0])


def _sum_of_pairs(code: Frame, row: Value, words: int) -> Value:
    """The `a0 * a1` of paired dots."""
    lanes = code.isa.lanes
    total = [code.constant(0, "i32", lanes)]
    with code.loop(0, words, lanes, carry=total) as at:
        firsts = code.load(row, "i32", at, lanes)
        seconds = code.binary("lshr", code.convert("bitcast", firsts, "i64", lanes // 2), code.value(32))
        total[0] = dot(code, code.isa.word_dot, total[0], firsts, seconds)
    return code.call(f"llvm.vector.reduce.add.{total[0].suffix}", "i32", 1, total[0])
