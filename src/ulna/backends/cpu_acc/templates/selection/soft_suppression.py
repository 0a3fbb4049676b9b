"""Soft non-maximum suppression, in which each survivor lowers the scores of the boxes that it overlaps.

The boxes that pass the threshold lie in scratch as rows: the five of `suppression`, their scores and their numbers. One
that is out has a score of minus infinity. A single pass by vectors applies a survivor and finds the next.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from ulna.backends.cpu_acc.codegen import elements
from ulna.backends.cpu_acc.codegen.arithmetic import lowered, operate
from ulna.backends.cpu_acc.codegen.frame import Frame, Routine
from ulna.backends.cpu_acc.codegen.vectors import combined_lanes
from ulna.backends.cpu_acc.templates.selection.suppression import box_at, overlaps
from ulna.compiler.fusion.host import HostKernel
from ulna.ir import scalar
from ulna.ir.labels import label
from ulna.ir.scalar import Expr
from ulna.ir.scalar.dtypes import FLOAT32, INT32
from ulna.native.ir_builder import Index, Value


def soft_suppression_routine(code: Frame, kernel: HostKernel) -> Routine:
    corners, scores, _, *settings = kernel.operands
    boxes, most, lanes = scores.shape[0], code.size(kernel.shape[0]), code.isa.lanes
    overlap, least_score, sigma = (code.load(code.address(each.buffer), "float") for each in settings)
    *sides, marks, numbers = (code.scratch(4 * (boxes + lanes)) for _ in range(7))
    results, out = code.address(kernel.target.buffer), code.constant(-math.inf, "float")

    waiting = [code.value(0)]
    with code.loop(0, code.size(boxes), carry=waiting) as number:
        score = code.load(code.address(scores.buffer), "float", number)
        code.store(score, marks, waiting[0])
        code.store(code.convert("trunc", code.value(number), "i32"), numbers, waiting[0])
        waiting[0] += code.convert("zext", code.compare("ogt", score, least_score), "i64")
    count = waiting[0]
    with code.loop(0, count) as place:
        number = code.convert("zext", code.load(numbers, "i32", place), "i64")
        box = box_at(code, code.offset(code.address(corners.buffer), "float", 4 * number))
        for each, row in zip(box, sides, strict=True):
            code.store(each, row, place)
    for row in (*sides, marks):
        code.store(code.splat(out, lanes), row, count)
    with code.loop(0, 2 * most) as place:
        code.store(code.constant(-1, "i32"), results, place)

    operands = [scalar.operand(i, FLOAT32) for i in range(5)]
    rule = lowered(_lowered_score(*operands), code.isa)

    def after(survivor: list[Value], at: Index) -> Value:
        ratio = overlaps(code, survivor, [code.load(row, "float", at, lanes) for row in sides])
        values = code.load(marks, "float", at, lanes), ratio, overlap, least_score, sigma
        code.store(new := elements.apply(code, rule, dict(zip(operands, values, strict=True))), marks, at)
        return new

    leader = code.stack("i64", 1)
    code.store(_best(code, count, lambda at: code.load(marks, "float", at, lanes)), leader)
    with code.forever() as (found, leave):
        best = code.load(leader, "i64")
        leave.when(code.binary("or", code.compare("sge", found, most), code.compare("slt", best, 0)))
        code.store(code.from_lanes([code.load(row, "i32", best) for row in (numbers, marks)]), results, 2 * found)
        code.store(out, marks, best)
        code.store(_best(code, count, partial(after, [code.load(row, "float", best) for row in sides])), leader)
    return Routine(label("suppress softly {} for {}", scores.shape, kernel.shape[0]), code, 1)


def _lowered_score(score: Expr, ratio: Expr, overlap: Expr, least_score: Expr, sigma: Expr) -> Expr:
    new = score * scalar.call("exp", scalar.select(sigma > 0, -0.5 / sigma, 0) * ratio * ratio)
    return scalar.select((ratio < overlap) & (new > least_score), new, -math.inf)


def _best(code: Frame, count: Value, scores_at: Callable[[Index], Value]) -> Value:
    """Find the first place with the highest score, or -1 if every box is out."""
    lanes = code.isa.lanes
    ramp = code.from_lanes([code.constant(lane, "i32") for lane in range(lanes)])
    leaders = [code.constant(-math.inf, "float", lanes), code.constant(-1, "i32", lanes)]
    with code.loop(0, count, lanes, carry=leaders) as at:
        new = scores_at(at), code.binary("add", code.convert("trunc", code.value(at), "i32"), ramp)
        is_better = code.compare("ogt", new[0], leaders[0])
        leaders[:] = [code.select(is_better, *pair) for pair in zip(new, leaders, strict=True)]
    top = combined_lanes(code, partial(operate, code, "max", FLOAT32), leaders[0])
    tied = code.select(code.compare("oeq", leaders[0], top), leaders[1], code.constant(2**31 - 1, "i32"))
    return code.convert("sext", combined_lanes(code, partial(operate, code, "min", INT32), tied), "i64")
