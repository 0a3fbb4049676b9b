"""The online softmax of a query, and its sums of weighted values.

A softmax that is under way is a *peak*, the largest score so far, and a *total* of `exp(score - peak)`. The peak starts
at the lowest float, so that scores of minus infinity count for nothing until they turn out to be the only ones.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence

from ulna.backends.gpu_acc.codegen.elements import Lanes
from ulna.backends.gpu_acc.codegen.source import Index
from ulna.backends.gpu_acc.codegen.summation import carry
from ulna.backends.gpu_acc.templates.attention.heads import Head, Query
from ulna.compiler.fusion.summation import PRODUCTS
from ulna.ir import dims


class Softmax:
    """A work-item's part of a query's total, and `features` of its sums.

    With `is_fast`, the values are halves, and exponentials are rough. Otherwise weights are scaled to a total below 1,
    so that a sum overflows no sooner than its result would.
    """

    def __init__(self, head: Head, query: Query, features: int, *, is_fast: bool = False) -> None:
        self._head, self._code, self.query, self._is_fast = head, head.code, query, is_fast
        code, count = head.code, head.code.size(head.count)
        self.peak, self.total = code.let("float", "-FLT_MAX"), code.let("float", 0)
        self.sums = [code.let("float", 0) for _ in range(features)]
        self._unit = "" if is_fast else code.let("float", f"as_float((94 + clz((int){count})) << 23)")
        self._kept: Lanes = []

    def highest(self, scores: Sequence[str]) -> str:
        """Return the greatest of the peak and these. It ignores a NaN, which spoils the total in any case."""
        top = self._code.let("float", self.peak)
        for each in scores:
            self._code.do(f"{top} = fmax({top}, {each});")
        return top

    def weigh(self, scores: Lanes, peak: str) -> None:
        """Move on to a new peak, and turn the scores into weights, which the total gains."""
        code = self._code
        self._scale([self.total, *self.sums], self.peak, peak)
        for each in scores:
            code.do(f"{each} = {self._weight(each, peak)};")
            code.do(f"{self.total} += {each};")

    def results(self, total: str) -> Lanes:
        """Divide the sums by the query's whole total, and by what its sink adds to that."""
        code, kernel, share = self._code, self._head.kernel, "1"
        if kernel.sink.value != -math.inf:
            sink = self._head.for_query(kernel.sink, self.query.number)
            top = self.highest([sink])
            share = code.let("float", self._power(self.peak, top))
            total = code.let("float", f"{total} * {share} + {self._weight(sink, top)}")
        factor = code.let("float", f"{share} / {total}")
        is_kept = code.let("bool", f"{self.query.first} < {self.query.stop}{f' && {total} > 0' * kernel.drops_nan}")
        return [code.let("float", f"{is_kept} ? {each} * {factor} : 0") for each in self.sums]

    def _power(self, score: str, peak: str) -> str:
        return f"{'ROUGH_EXP2' if self._is_fast else 'exp2'}(({score} - {peak}) * M_LOG2E_F)"

    def _weight(self, score: str, peak: str) -> str:
        return self._power(score, peak) + (f" * {self._unit}" if self._unit else "")

    def _scale(self, sums: Lanes, old: str, new: str) -> None:
        factor = self._code.let("float", self._power(old, new))
        for each in sums:
            self._code.do(f"{each} *= {factor};")
        self._code.do(f"{old} = {new};")

    # Long sums, as `fusion.summation` describes them. What has been carried lies in private memory, with its own peak.

    def start_carrying(self, is_long: str) -> None:
        self._kept = [self._code.declared("volatile float") for _ in range(2 + len(self.sums))]
        with self._code.when(is_long):
            self._code.assign(self._kept, [self.peak, self.total, *self.sums])

    def carry(self) -> None:
        self._scale(self._kept[1:], self._kept[0], self.peak)
        carry(self._code, "float", self._kept[1:], [self.total, *self.sums])

    def stop_carrying(self) -> None:
        self._scale(self._kept[1:], self._kept[0], self.peak)
        for part, kept in zip([self.total, *self.sums], self._kept[1:], strict=True):
            self._code.do(f"{part} += {kept};")


@contextlib.contextmanager
def over_keys(head: Head, softmaxes: Sequence[Softmax], first: Index, stop: Index, step: int) -> Iterator[Index]:
    """Loop over blocks of keys, and give the first of each."""
    code, may_be_long = head.code, dims.bounds(head.count)[1] > PRODUCTS.plain
    is_long = f"{stop - first} > {PRODUCTS.plain}"
    for each in softmaxes if may_be_long else ():
        each.start_carrying(is_long)
    with code.loop(first, stop, step, unroll=1) as block:
        yield block
        if may_be_long:
            with code.when(is_long, f"{(block - first) // step % max(PRODUCTS.block // step, 1)} == 0"):
                for each in softmaxes:
                    each.carry()
    if may_be_long:
        with code.when(is_long):
            for each in softmaxes:
                each.stop_carrying()
