"""The stages of a plan, once linked. Each is bound once to a run's sizes, which leaves an action with little to do."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from ulna.backend import Handle, Span, Step, WorkingMemory, Workload
from ulna.ir import ops, reference
from ulna.ir.control import Result
from ulna.ir.dims import Sizes
from ulna.ir.scalar.dtypes import Array, DType
from ulna.ir.types import TensorType
from ulna.runtime.control import Runner, pick


@dataclass(frozen=True)
class StepTime:
    backend: str
    step: Step
    start: float
    seconds: float
    operations: int
    bytes: int
    sizes: Sizes


Allocator: TypeAlias = Callable[[tuple[int, ...], DType], Handle]


class Run:
    """What a run writes. When it ends, its working memories stay for the next."""

    __slots__ = ("allocators", "memories", "slots", "times")

    def __init__(self) -> None:
        self.memories: dict[Workload, WorkingMemory] = {}
        self.slots: list[Any] = []
        """Handles, or for a branch or a loop a list of them."""
        self.allocators: Mapping[int, Allocator] = {}
        """By slot, for the results that are not to be new arrays."""
        self.times: list[StepTime] | None = None


Action: TypeAlias = Callable[[Run], None]


class LinkedStage(Protocol):
    @property
    def slots(self) -> tuple[int, ...]:
        """Return the slots that it reads or writes."""
        ...

    def bind(self, sizes: Sizes) -> Action: ...


@dataclass(frozen=True)
class ComputeStage:
    backend: str
    workload: Workload
    inputs: tuple[int, ...]
    outputs: tuple[tuple[int, TensorType], ...]

    @property
    def slots(self) -> tuple[int, ...]:
        return (*self.inputs, *(slot for slot, _ in self.outputs))

    def bind(self, sizes: Sizes) -> Action:
        workload, inputs = self.workload, self.inputs
        outputs = [(slot, sizes.of(type_.shape), type_.dtype) for slot, type_ in self.outputs]
        for _, shape, dtype in outputs:
            if math.prod(filter(None, shape)) * dtype.itemsize > sys.maxsize:
                raise MemoryError  # where NumPy would raise a ValueError

        def compute(run: Run) -> None:
            slots, allocators, results = run.slots, run.allocators, []
            for slot, shape, dtype in outputs:
                slots[slot] = handle = allocators[slot](shape, dtype) if slot in allocators else np.empty(shape, dtype)
                results.append(handle)
            memory = run.memories.get(workload) or run.memories.setdefault(workload, workload.new_memory())
            if run.times is None:
                memory.execute(sizes, [slots[slot] for slot in inputs], results)
            else:
                run.times += self._timed(sizes, memory.time_steps(sizes, [slots[slot] for slot in inputs], results))

        return compute

    def _timed(self, sizes: Sizes, spans: Sequence[Span]) -> list[StepTime]:
        pairs = zip(self.workload.steps, spans, strict=True)
        return [
            StepTime(self.backend, step, *span, sizes(step.operations), sizes(step.bytes), sizes)
            for step, span in pairs
        ]


@dataclass(frozen=True)
class ControlStage:
    runner: Runner
    inputs: tuple[int, ...]
    slot: int

    @property
    def slots(self) -> tuple[int, ...]:
        return (*self.inputs, self.slot)

    def bind(self, sizes: Sizes) -> Action:
        def control(run: Run) -> None:
            slots = run.slots
            slots[self.slot] = self.runner.run([slots[slot] for slot in self.inputs], run.times)

        return control


@dataclass(frozen=True)
class GenerateStage:
    op: ops.Op
    slot: int

    @property
    def slots(self) -> tuple[int, ...]:
        return (self.slot,)

    def bind(self, sizes: Sizes) -> Action:
        op = ops.map_formulas(self.op, sizes)

        def evaluate() -> Array:
            return np.require(reference.evaluate(op, []), requirements=["C", "A"])

        kept = None if isinstance(op, ops.Iota) else evaluate()  # only a range grows with the sizes

        def generate(run: Run) -> None:
            run.slots[self.slot] = evaluate() if kept is None else kept

        return generate


@dataclass(frozen=True)
class PickStage:
    op: Result
    source: int
    slot: int

    @property
    def slots(self) -> tuple[int, ...]:
        return self.source, self.slot

    def bind(self, sizes: Sizes) -> Action:
        def pick_result(run: Run) -> None:
            run.slots[self.slot] = pick(self.op, run.slots[self.source], sizes)

        return pick_result
