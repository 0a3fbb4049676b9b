"""The loops of a sum, cut into blocks as `fusion.summation` describes if it may be long."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from ulna.backends.cpu_acc.codegen.frame import Frame
from ulna.compiler.fusion.summation import Summation
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.native.ir_builder import Index, Value

Clip: TypeAlias = Callable[[Dim], Index]
"""Brings a bound of the innermost loop within the block in hand."""


@contextlib.contextmanager
def summing(
    code: Frame, summation: Summation | None, parts: list[Value], extents: Sequence[Dim], step: int = 1, terms: int = 1
) -> Iterator[tuple[list[Index], Clip]]:
    """Loops over all `extents` but the last, and gives their counters. The body loops over the last, within `Clip`.

    It adds `terms` to each of `parts` for every `step`, which divides a block. Afterwards `parts` hold the sums.
    """
    rounds = [*extents[:-1], dims.ceil_div(extents[-1], step)]
    cut = summation.cut(rounds, terms) if summation and parts[0].element in ("float", "double") else None
    if summation is None or cut is None:
        with _nest(code, parts, extents[:-1]) as counters:
            yield counters, code.size
        return
    level, length = cut
    is_innermost = level == len(extents) - 1
    length *= step if is_innermost else 1
    totals = _Totals(code, parts, dims.clamp(dims.product(rounds) - summation.plain // terms, 0, 1))
    end = code.size(extents[level])
    with _nest(code, parts, extents[:level]) as outer, code.loop(0, end, length, carry=parts) as start:
        stop = code.minimum(start + length, end)
        if is_innermost:
            yield (
                outer,
                lambda bound: start if bound == 0 else code.minimum(code.maximum(code.size(bound), start), stop),
            )
        else:
            with code.loop(start, stop, carry=parts) as counter, _nest(code, parts, extents[level + 1 : -1]) as inner:
                yield [*outer, counter, *inner], code.size
        totals.carry()
    totals.finish()


@contextlib.contextmanager
def _nest(code: Frame, parts: list[Value], extents: Sequence[Dim]) -> Iterator[list[Index]]:
    with contextlib.ExitStack() as loops:
        yield [loops.enter_context(code.loop(0, code.size(extent), carry=parts)) for extent in extents]


def two_sum(code: Frame, total: Value, part: Value) -> tuple[Value, Value]:
    """Add a part to a total. Returns the sum and what was rounded off, or 0 for that if the sum is not finite."""
    new = code.binary("fadd", total, part)
    error = code.binary("fsub", part, code.binary("fsub", new, total))
    is_finite = code.compare("olt", code.intrinsic("fabs", error), code.constant(math.inf, part.element))
    return new, code.select(is_finite, error, code.constant(0, part.element))


class _Totals:
    """The totals behind some parts. They lie on the stack, since a tile's parts fill the registers."""

    def __init__(self, code: Frame, parts: list[Value], is_long: Dim) -> None:
        self._code, self._parts, self._is_long = code, parts, is_long
        self._places = [code.stack(part.element, part.lanes) for part in parts]
        with self._if_long():
            for place, part in zip(self._places, parts, strict=True):
                code.store(code.constant(0, part.element, part.lanes), place)

    def carry(self) -> None:
        code, parts = self._code, self._parts
        with self._if_long():
            for i, part in enumerate(parts):
                new, parts[i] = two_sum(code, self._total(i), part)
                code.store(new, self._places[i])

    def finish(self) -> None:
        with self._if_long():
            self._parts[:] = [self._code.binary("fadd", self._total(i), part) for i, part in enumerate(self._parts)]

    def _total(self, i: int) -> Value:
        return self._code.load(self._places[i], self._parts[i].element, 0, self._parts[i].lanes)

    def _if_long(self) -> contextlib.AbstractContextManager[Index]:
        """A loop of one round or none, since a branch cannot pass on registers."""
        return self._code.loop(0, self._code.size(self._is_long), carry=self._parts)
