"""Runs branches and loops, given a way to run each body."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ulna.dims import Sizes
from ulna.errors import InputError
from ulna.ir import control
from ulna.scalar.dtypes import INT64, Array

Body: TypeAlias = Callable[[list[Array]], list[Array]]


@dataclass(frozen=True)
class Branch:
    first_input_count: int

    def run(self, bodies: Sequence[Body], inputs: list[Array]) -> list[Array | None]:
        split = 1 + self.first_input_count
        return list(bodies[0](inputs[1:split]) if inputs[0] else bodies[1](inputs[split:]))


@dataclass(frozen=True)
class Loop:
    carried: int
    stacked: int

    def run(self, bodies: Sequence[Body], inputs: list[Array]) -> list[Array | None]:
        """A stack of no rounds is None, since only the graph can say what shape it has."""
        most, goes_on, *rest = inputs
        carried, captured = rest[: self.carried], rest[self.carried :]
        rounds: list[list[Array]] = []
        for number in range(int(most)):
            if not goes_on:
                break
            goes_on, *results = bodies[0]([np.array(number, INT64), *carried, *captured])
            carried = results[: self.carried]
            if self.stacked:
                rounds.append(results[self.carried :])
        if not rounds:
            return [*carried, *[None] * self.stacked]
        return [*carried, *map(_stacked, zip(*rounds, strict=True))]


def runner_of(op: control.Control) -> Branch | Loop:
    if isinstance(op, control.While):
        return Loop(op.carried, len(op.bodies[0].outputs) - 1 - op.carried)
    return Branch(len(op.bodies[0].inputs))


def _stacked(arrays: Sequence[Array]) -> Array:
    if len({array.shape for array in arrays}) > 1:
        raise InputError("a loop's rounds give tensors of different shapes, which cannot be stacked")
    return np.stack(arrays)


def pick(op: control.Result, results: Sequence[Array | None], sizes: Sizes) -> Array:
    array = results[op.position]
    if array is None:
        return np.zeros(sizes.of(op.type.shape), op.type.dtype)
    return np.array(array.shape, INT64) if op.is_shape else array
