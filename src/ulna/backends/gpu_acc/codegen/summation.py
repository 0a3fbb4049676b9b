"""The loops of a sum, cut into blocks as `fusion.summation` describes if it may be long."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ulna.backends.gpu_acc.codegen.source import Index, KernelBuilder
from ulna.compiler.fusion.summation import Summation
from ulna.ir import dims
from ulna.ir.dims import Dim

_MOST_IN_REGISTERS = 16
"""More totals than this, as a tile has, are kept in private memory: in registers they would halve the occupancy."""


@dataclass(frozen=True)
class Range:
    """A loop to `stop` by `step`. Any `split_lanes` take the steps in turn, and this one starts at `first`."""

    stop: Dim
    step: int = 1
    split_lanes: Index = 1
    first: Index = 0
    unroll: int | None = None

    @property
    def stride(self) -> Index:
        return self.split_lanes * self.step

    @property
    def rounds(self) -> Dim:
        """The most rounds that one work-item may have."""
        return dims.ceil_div(self.stop, self.stride if isinstance(self.stride, int) else self.step)


@contextlib.contextmanager
def summing(
    code: KernelBuilder,
    summation: Summation | None,
    type_: str,
    parts: Sequence[str],
    ranges: Sequence[Range],
    terms: int = 1,
) -> Iterator[list[Index]]:
    """Open a nest of loops, whose body adds `terms` to each of the variables `parts`.

    Afterwards those hold the sums.
    """
    is_shared = any(each.split_lanes != 1 for each in ranges)
    if summation and is_shared and summation.cut([dims.ceil_div(each.stop, each.step) for each in ranges], terms):
        summation = summation.for_one_share()
    rounds = [each.rounds for each in ranges]
    cut = summation.cut(rounds, terms) if summation and type_ in ("float", "double") else None
    if summation is None or cut is None:
        with _nest(code, ranges) as counters:
            yield counters
        return
    level, length = cut
    count = code.size(dims.product(each.stop for each in ranges))
    limit = ranges[-1].stride * (summation.plain // terms)
    is_long = "" if isinstance(count, int) and isinstance(limit, int) else f"{count} > {limit}"
    totals = [code.declared(f"{'volatile ' * (len(parts) > _MOST_IN_REGISTERS)}{type_}") for _ in parts]
    with code.when(is_long):
        code.assign(totals, ["0"] * len(totals))
    with _nest(code, ranges[:level]) as outer:
        start = code.named("0")
        with code.block(f"while ({start} < {code.size(ranges[level].stop)})"):
            with _block(code, ranges[level], start, length) as counter, _nest(code, ranges[level + 1 :]) as inner:
                yield [*outer, counter, *inner]
            with code.when(is_long):
                carry(code, type_, totals, parts)
    with code.when(is_long):
        code.assign(parts, [f"{total} + {part}" for total, part in zip(totals, parts, strict=True)])


def carry(code: KernelBuilder, type_: str, totals: Sequence[str], parts: Sequence[str]) -> None:
    """Add each part to its total, and leave in the part what that rounded off."""
    for total, part in zip(totals, parts, strict=True):
        old = code.let(type_, total)
        new = code.let(type_, f"{old} + {part}")
        error = code.let(type_, f"{part} - ({new} - {old})")
        code.assign([total, part], [new, f"isfinite({error}) ? {error} : 0"])


@contextlib.contextmanager
def _nest(code: KernelBuilder, ranges: Sequence[Range]) -> Iterator[list[Index]]:
    with contextlib.ExitStack() as loops:
        yield [
            loops.enter_context(code.loop(each.first, code.size(each.stop), each.stride, unroll=each.unroll))
            for each in ranges
        ]


@contextlib.contextmanager
def _block(code: KernelBuilder, whole: Range, start: Index, rounds: int) -> Iterator[Index]:
    """Open a loop over so many rounds from the variable `start`, which then moves on, but never past the end."""
    length = whole.stride * rounds
    if not (isinstance(length, int) and whole.stop % length == 0):  # else the compiler can unroll it
        length = code.named(f"LEAST({code.size(whole.stop)} - {start}, {length})")
    with code.loop(whole.first, length, whole.stride, unroll=whole.unroll) as counter:
        yield code.named(start + counter)
    code.do(f"{start} += {length};")
