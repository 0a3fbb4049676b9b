"""Runs a plan: binds each new shape's sizes, checks them against the limits, and takes the stages in turn."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ulna.backend import Backend, EvaluatesSizes, Handle, OnDevice, Space, Workload
from ulna.compiled import plan as planned
from ulna.compiled.plan import Plan
from ulna.errors import InputError, UnsupportedError
from ulna.ir.checks import WrongGuessError, require_checks
from ulna.ir.dims import Sizes
from ulna.ir.graph import Guesses
from ulna.ir.size_program import interpreted
from ulna.limits import Limits
from ulna.runtime.control import runner_of, tally
from ulna.runtime.idle import IdleRuns
from ulna.runtime.stages import (
    Allocator,
    ComputeStage,
    ControlStage,
    GenerateStage,
    LinkedStage,
    PickStage,
    StepTime,
)

_REMEMBERED_SIZES = 128


_Binding: TypeAlias = tuple[Sizes, tuple[int, ...], int, int, int]
"""A segment at one shape: its sizes; its program's results; the bytes and the operations that count against the limits;
and its working bytes."""


class _Segment:
    """A segment whose executables are linked. It keeps none of them, since a device has its own copy of the weights."""

    def __init__(self, segment: planned.Segment, backends: Mapping[str, Backend], limits: Limits) -> None:
        self.measured, self.checks, self._limits = segment.measured, segment.checks, limits
        self._symbols = segment.program.symbols
        self._places = {formula: place for place, formula in enumerate(segment.formulas, planned.FIRST_FORMULA)}
        native = [each for each in backends.values() if isinstance(each, EvaluatesSizes)]
        self._evaluate = native[0].size_evaluator(segment.program) if native else interpreted(segment.program)
        self.bodies: list[Executor] = []
        self.stages = [self._linked(stage, backends) for stage in segment.stages]
        self.workloads = [stage.workload for stage in self.stages if isinstance(stage, ComputeStage)]
        self._weighed = [(each, bool(limits.memory_bytes) or not isinstance(each, OnDevice)) for each in self.workloads]

    def _linked(self, stage: planned.Stage, backends: Mapping[str, Backend]) -> LinkedStage:
        if isinstance(stage, planned.Compute):
            workload = backends[stage.backend].link(stage.executable)
            return ComputeStage(stage.backend, workload, stage.inputs, stage.outputs, self._places)
        if isinstance(stage, planned.Control):
            bodies = [Executor(body, backends, self._limits) for body in stage.bodies]
            self.bodies += bodies
            return ControlStage(runner_of(stage.kind, bodies, self._limits), stage.inputs, stage.slot)
        if isinstance(stage, planned.Generate):
            return GenerateStage(stage.op, stage.slot)
        return PickStage(stage.op, stage.source, stage.slot)

    def measure(self, values: tuple[int, ...]) -> _Binding:
        """Check the symbols' values, and work out what they come to."""
        sizes, results = Sizes(dict(zip(self._symbols, values, strict=True))), self._evaluate(values)
        if results[0]:
            require_checks(self.checks, sizes)
        counted, working = results[1], 0
        for workload, is_counted in self._weighed:
            size = workload.working_bytes(sizes)
            working, counted = working + size, counted + size * is_counted
        return sizes, results, counted, results[2], working


def _bind(segments: Sequence[_Segment], number: int, values: tuple[int, ...]) -> _Binding:
    return segments[number].measure(values)


class Executor:
    """A plan that is linked into this process. Any number of threads may run it at once."""

    def __init__(self, plan: Plan, backends: Mapping[str, Backend], limits: Limits) -> None:
        self._dynamic_axes, self._outputs, self._copied = plan.dynamic_axes, plan.outputs, plan.copied
        self._blank_slots, self._limits = [None] * (plan.slot_count - plan.input_count), limits
        self._segments = [_Segment(segment, backends, limits) for segment in plan.segments]
        self._order = [
            (i, [stage.run for stage in each.stages], each.measured) for i, each in enumerate(self._segments)
        ]
        self._bindings = functools.lru_cache(_REMEMBERED_SIZES)(functools.partial(_bind, self._segments))
        self._most_bytes, self._most_operations = limits.most("memory_bytes"), limits.most("operations")
        self._idle: IdleRuns = IdleRuns(body._idle for segment in self._segments for body in segment.bodies)
        self._spaces = _spaces_of(self._segments, [self._outputs[position] for position in self._copied])

    def require_room(self) -> None:
        """Refuse now what no run could get past."""
        if not self._dynamic_axes and (reason := _excess(*self._segments[0].measure(())[2:4], self._limits)):
            raise UnsupportedError(reason)

    def workloads(self) -> Iterator[Workload]:
        """Yield its own workloads, and those of its branches and loops."""
        for segment in self._segments:
            yield from segment.workloads
            for body in segment.bodies:
                yield from body.workloads()

    def output_space(self, position: int) -> Space | None:
        """Return the device's memory in which an output can stay, if there is one."""
        return self._spaces.get(self._outputs[position])

    def space_in_place(self, position: int) -> Space | None:
        """Return the device's memory in which runs update a donated input, if there is one."""
        return self._spaces.get(position) if position in self._outputs else None

    def run(
        self,
        inputs: list[Handle],
        allocators: Mapping[int, Allocator] | None = None,
        times: list[StepTime] | None = None,
    ) -> list[Any]:
        """Compute the outputs. `allocators` are offers, by the position of their output. `times` gains each step's."""
        slots: list[Any] = [*inputs, *self._blank_slots]
        for x in inputs:
            if type(x) is not np.ndarray:
                slots[: len(inputs)] = map(self._within_reach, range(len(inputs)), inputs)
                break
        run = self._idle.take()
        run.slots, run.times = slots, times
        if allocators:
            run.allocators = {self._outputs[i]: each for i, each in allocators.items() if i not in self._copied}
        values = tuple([inputs[i].shape[axis] for i, axis in self._dynamic_axes]) if self._dynamic_axes else ()
        all_bytes = all_operations = working_bytes = number = started = 0
        try:
            for number, stages, measured in self._order:
                sizes, numbers, counted, operations, working = self._bindings(number, values)
                working_bytes += working
                all_bytes, all_operations = all_bytes + counted, all_operations + operations
                if all_bytes > self._most_bytes or all_operations > self._most_operations:
                    _require_within(all_bytes, all_operations, self._limits)
                started += 1
                for stage in stages:
                    stage(run, sizes, numbers)
                if measured is not None:
                    values += tuple(slots[measured].ravel().tolist())
        except MemoryError:
            raise InputError("these inputs need more memory than is free") from None
        except InputError as error:
            raise self._doubted(error, number + 1, started) from error.__cause__
        finally:
            run.slots, run.allocators, run.times = [], {}, None
            self._idle.give_back(run, working_bytes)
        if spent := tally.get():
            spent.operations += all_operations
        results = [slots[slot] for slot in self._outputs]
        for position in self._copied:
            results[position] = results[position].copy()
        return results

    def _unchecked(self, checked: int = 0, started: int = 0) -> Iterator[Guesses]:
        """Yield the alternative to each guess that is still open, with so many segments checked, and started."""
        yield from (check.instead for each in self._segments[checked:] for check in each.checks if check.instead)
        for body in (body for segment in self._segments[started:] for body in segment.bodies):
            yield from body._unchecked()

    def _doubted(self, error: InputError, checked: int, started: int) -> InputError:
        """Blame a fault on the guesses that have yet to be checked, if there are any."""
        unchecked = list(dict.fromkeys(self._unchecked(checked, started)))
        if not unchecked or (isinstance(error, WrongGuessError) and error.is_certain):
            return error
        inner = error.candidates if isinstance(error, WrongGuessError) else ()
        return WrongGuessError(str(error), [*unchecked, *inner], is_certain=False)

    def _within_reach(self, slot: int, x: Handle) -> Handle:
        return x if isinstance(x, np.ndarray) or x.space == self._spaces.get(slot) else x.read()


def _spaces_of(segments: Sequence[_Segment], copied: Iterable[int]) -> dict[int, Space | None]:
    """Map each slot that only one device reads and writes to that device's memory."""
    spaces: dict[int, Space | None] = dict.fromkeys(
        [*copied, *(s.measured for s in segments if s.measured is not None)]
    )
    for stage in (stage for segment in segments for stage in segment.stages):
        workload = stage.workload if isinstance(stage, ComputeStage) else None
        space = workload.space if isinstance(workload, OnDevice) else None
        for slot in stage.slots:
            spaces[slot] = space if spaces.get(slot, space) == space else None
    return spaces


def _require_within(size: int, operations: int, limits: Limits) -> None:
    if reason := _excess(size, operations, limits):
        raise InputError(f"for these inputs, {reason}")


def _excess(size: int, operations: int, limits: Limits) -> str | None:
    """Say which limit a run would exceed. Within them no size or address can overflow 64 bits."""
    too_large = limits.excess("memory_bytes", size, "a run needs {} bytes of memory")
    return too_large or limits.excess("operations", operations, "a run takes {} operations")
