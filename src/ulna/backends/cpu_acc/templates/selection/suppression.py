"""Non-maximum suppression. A task ranks the boxes of some classes, and holds each against those that it has kept.

The kept boxes lie in scratch as five rows: the two lower sides, the two upper sides and the area. So a candidate meets
a vector of them at a time. The arithmetic is that of `ir.reference.selection`.
"""

from __future__ import annotations

from collections.abc import Sequence

from ulna.backends.cpu_acc.codegen.arithmetic import operate
from ulna.backends.cpu_acc.codegen.frame import Frame, Routine
from ulna.backends.cpu_acc.templates.selection.ranking import Ranking
from ulna.compiler.fusion.host import HostKernel
from ulna.ir.dims import minimum
from ulna.ir.labels import label
from ulna.ir.scalar.dtypes import FLOAT32
from ulna.native.ir_builder import Value


def survivors_routine(code: Frame, kernel: HostKernel) -> Routine:
    corners, scores, _, *limits = kernel.operands
    (batch, classes, most), boxes, lanes = kernel.shape, scores.shape[2], code.isa.lanes
    overlap, least_score = (code.load(code.address(each.buffer), "float") for each in limits)
    ranking = Ranking(code, FLOAT32, boxes, boxes, is_descending=True)
    kept = [code.scratch(4 * (most + lanes)) for _ in range(5)]
    parts = minimum(code.parts_for(batch * classes * (boxes + 100 * most)), batch * classes)
    with code.loop(*code.share(code.task, parts, batch * classes)) as row:
        own = code.offset(code.address(corners.buffer), "float", row // code.size(classes) * code.size(4 * boxes))
        results = code.offset(code.address(kernel.target.buffer), "i32", row * code.size(most))
        row_scores = code.offset(code.address(scores.buffer), "float", row * code.size(boxes))
        candidates = ranking.rank(row_scores, lambda score: code.compare("ogt", score, least_score))
        found = code.stack("i64", 1)
        code.store(code.value(0), found)
        with code.forever() as (place, leave):
            count = code.load(found, "i64")
            leave.when(
                code.binary("or", code.compare("sge", place, candidates), code.compare("sge", count, code.size(most)))
            )
            number = ranking.position(place)
            box = box_at(code, code.offset(own, "float", 4 * number))
            with code.when(_is_clear(code, box, kept, count, overlap)):
                for each, array in zip(box, kept, strict=True):
                    code.store(each, array, count)
                code.store(code.convert("trunc", number, "i32"), results, count)
                code.store(count + 1, found)
        with code.loop(code.load(found, "i64"), code.size(most)) as place:
            code.store(code.constant(-1, "i32"), results, place)
    return Routine(label("suppress {} for {}", scores.shape, most), code, parts)


def box_at(code: Frame, corners: Value) -> list[Value]:
    """Load a box as its two lower sides, its two upper sides and its area."""
    pairs = [(code.load(corners, "float", axis), code.load(corners, "float", axis + 2)) for axis in range(2)]
    sides = [operate(code, kind, FLOAT32, *pair) for kind in ("min", "max") for pair in pairs]
    return [*sides, code.binary("fmul", *(code.binary("fsub", sides[axis + 2], sides[axis]) for axis in range(2)))]


def overlaps(code: Frame, box: Sequence[Value], others: Sequence[Value]) -> Value:
    """Compute the intersection over union of a box with each of a vector, or 0 where they share no area."""
    zero = code.constant(0, "float")
    ends = [operate(code, "max" if i < 2 else "min", FLOAT32, *code.matched(box[i], others[i])) for i in range(4)]
    sides = (code.binary("fsub", ends[axis + 2], ends[axis]) for axis in range(2))
    shared = code.binary("fmul", *(operate(code, "max", FLOAT32, *code.matched(side, zero)) for side in sides))
    ratio = code.binary("fdiv", shared, code.binary("fsub", code.binary("fadd", box[4], others[4]), shared))
    return code.select(code.compare("ogt", shared, zero), ratio, zero)


def _is_clear(code: Frame, box: Sequence[Value], kept: Sequence[Value], count: Value, overlap: Value) -> Value:
    """Tell whether no kept box overlaps this one by too much. The search stops at the first that does."""
    lanes, answer = code.isa.lanes, code.stack("i8", 1)
    ramp = code.from_lanes([code.constant(lane, "i32") for lane in range(lanes)])
    code.store(code.constant(1, "i8"), answer)
    with code.forever() as (round_, leave):
        at = round_ * lanes
        leave.when(code.compare("sge", at, count))
        others = [code.load(array, "float", at, lanes) for array in kept]
        is_over = code.compare("ogt", overlaps(code, box, others), overlap)
        is_real = code.compare("slt", ramp, code.convert("trunc", count - at, "i32"))
        mask = code.convert("bitcast", code.binary("and", is_over, is_real), f"i{lanes}", 1)
        is_hit = code.compare("ne", mask, code.constant(0, mask.element))
        code.store(code.select(is_hit, code.constant(0, "i8"), code.constant(1, "i8")), answer)
        leave.when(is_hit)
    return code.compare("ne", code.load(answer, "i8"), code.constant(0, "i8"))
