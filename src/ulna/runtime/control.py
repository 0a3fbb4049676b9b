"""Runs branches and loops, given a plan for each body. `times` is handed on to the plans."""

from __future__ import annotations

import contextvars
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ulna import interruption, limits
from ulna.dims import Sizes
from ulna.errors import InputError
from ulna.ir import control
from ulna.limits import Limits
from ulna.scalar.dtypes import INT64, Array

_rounds = contextvars.ContextVar[Iterator[int] | None]("rounds", default=None)
"""Counts those of the outermost loop that is running, and of all inside it."""


class Body(Protocol):
    def run(self, inputs: list[Any], allocators: None, times: Any) -> list[Any]: ...


@dataclass(frozen=True)
class Branch:
    bodies: tuple[Body, ...]
    first_input_count: int

    def run(self, inputs: list[Array], times: Any) -> Sequence[Array | None]:
        split = 1 + self.first_input_count
        if inputs[0]:
            return self.bodies[0].run(inputs[1:split], None, times)
        return self.bodies[1].run(inputs[split:], None, times)


@dataclass(frozen=True)
class Loop:
    body: Body
    carried: int
    stacked: int
    limits: Limits

    def run(self, inputs: list[Array], times: Any) -> Sequence[Array | None]:
        """A stack of no rounds is None, since only the graph can say what shape it has."""
        counter = _rounds.get() or itertools.count(1)
        token = _rounds.set(counter)
        try:
            return self._repeat(inputs, times, counter)
        finally:
            _rounds.reset(token)

    def _repeat(self, inputs: list[Array], times: Any, counter: Iterator[int]) -> Sequence[Array | None]:
        most, goes_on, *rest = inputs
        carried, captured = rest[: self.carried], rest[self.carried :]
        rounds: list[list[Array]] = []
        stacked_bytes = 0
        for number in range(int(most)):
            if not goes_on:
                break
            interruption.checkpoint()
            if reason := self.limits.excess("loop_rounds", next(counter), "a loop has come to round {}"):
                raise InputError(reason)
            goes_on, *results = self.body.run([np.array(number, INT64), *carried, *captured], None, times)
            carried = results[: self.carried]
            if self.stacked:
                rounds.append(results[self.carried :])
                stacked_bytes += sum(each.nbytes for each in rounds[-1])
                if reason := self.limits.excess("memory_bytes", 2 * stacked_bytes, "a loop's stacks need {} bytes"):
                    raise InputError(reason)
        if not rounds:
            return [*carried, *[None] * self.stacked]
        return [*carried, *map(_stacked, zip(*rounds, strict=True))]


def runner_of(op: control.Control, bodies: tuple[Body, ...]) -> Branch | Loop:
    if isinstance(op, control.While):
        return Loop(bodies[0], op.carried, len(op.bodies[0].outputs) - 1 - op.carried, limits.current())
    return Branch(bodies, len(op.bodies[0].inputs))


def _stacked(arrays: Sequence[Array]) -> Array:
    if len({array.shape for array in arrays}) > 1:
        raise InputError("a loop's rounds give tensors of different shapes, which cannot be stacked")
    return np.stack(arrays)


def pick(op: control.Result, results: Sequence[Array | None], sizes: Sizes) -> Array:
    array = results[op.position]
    if array is None:
        return np.zeros(sizes.of(op.type.shape), op.type.dtype)
    return np.array(array.shape, INT64) if op.is_shape else array
