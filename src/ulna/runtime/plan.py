"""A compiled graph, as a list of stages that pass arrays to each other through numbered slots."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ulna import limits
from ulna.backend import Handle, OnDevice, Space, Workload
from ulna.errors import InputError, UnsupportedError
from ulna.ir import dims, ops
from ulna.ir.checks import WrongGuessError, require_checks
from ulna.ir.control import Control, If, Result
from ulna.ir.dims import Sizes, Symbol
from ulna.ir.graph import Check, Guesses, Node, symbols_in
from ulna.limits import Limits
from ulna.runtime.control import Branch, runner_of, tally
from ulna.runtime.idle import IdleRuns
from ulna.runtime.stages import Action, Allocator, Choose, Compute, Generate, Pick, Stage, StepTime

if TYPE_CHECKING:
    from ulna.compiler.assignment import Assignment

_REMEMBERED_SIZES = 128


@dataclass
class _Leg:
    """Stages that share their sizes. The elements in the slot `measured` then bind the next symbols."""

    stages: list[Stage] = field(default_factory=list)
    measured: int | None = None


class Plan:
    """It holds no node of the graph, so weights that a backend has repacked are not kept twice."""

    def __init__(self, assignment: Assignment) -> None:
        from ulna.compiler.partitioning import GENERATED  # a plan from the cache needs no optimizer

        graph = assignment.graph
        axes = [
            (i, axis, dims.as_symbol(dim))
            for i, port in enumerate(graph.inputs)
            for axis, dim in enumerate(port.type.shape)
        ]
        self._dynamic_axes = [(i, axis) for i, axis, symbol in axes if symbol is not None]
        symbols: list[Symbol] = [symbol for _, _, symbol in axes if symbol is not None]
        legs, unmeasured = [_Leg()], list(graph.measures)
        slots = {port.node: i for i, port in enumerate(graph.inputs)}
        fresh: set[Node] = set()

        def generate(nodes: Iterable[Node]) -> None:
            for node in nodes:
                if node not in slots and isinstance(node.op, GENERATED) and symbols_in(node.op) <= set(symbols):
                    legs[-1].stages.append(Generate(node.op, slots.setdefault(node, len(slots))))

        def measure_what_is_ready() -> None:
            for measure in list(unmeasured):
                generate([measure.node])
                if measure.node in slots:
                    legs[-1].measured = slots[measure.node]
                    legs.append(_Leg())
                    symbols.extend(measure.symbols)
                    unmeasured.remove(measure)

        measure_what_is_ready()
        for part, compiled in assignment.compile():
            if compiled is None:
                generate(part.nodes)
                legs[-1].stages += _control_stages(part.nodes, slots, assignment)
            else:
                outputs = tuple((slots.setdefault(node, len(slots)), node.type) for node in part.outputs)
                legs[-1].stages.append(Compute(*compiled, tuple(map(slots.__getitem__, part.inputs)), outputs))
                fresh.update(part.outputs)
            measure_what_is_ready()
        generate(graph.roots)

        results = [port.node for port in graph.outputs]
        self._outputs = [slots[node] for node in results]
        self._copied = [
            i for i, node in enumerate(results) if node in results[:i] or not (node in fresh or _is_branch(node))
        ]
        """Inputs, constants and repeats are copied, so that every result is an array of its own."""
        self._blank_slots = [None] * (len(slots) - len(graph.inputs))
        self._measured = [(number, leg.measured) for number, leg in enumerate(legs)]
        self._recipe = legs, symbols, graph.checks, limits.current()
        self._start()

    def _start(self) -> None:
        """Makes what belongs to this process alone."""
        self._actions = functools.lru_cache(_REMEMBERED_SIZES)(functools.partial(_bound, *self._recipe))
        self._idle: IdleRuns = IdleRuns(body._idle for body in _bodies_of(self._recipe[0]))
        self._spaces = _spaces_of(self._recipe[0], [self._outputs[position] for position in self._copied])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_actions", "_idle", "_spaces")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()

    def require_room(self) -> None:
        """Refuses now what no run could get past."""
        legs, *_, allowed = self._recipe
        if not self._dynamic_axes and (reason := _excess(*_cost(legs[0], Sizes({}), allowed), allowed)):
            raise UnsupportedError(reason)

    def workloads(self) -> Iterator[Workload]:
        """Yield its own workloads, and those of its branches and loops."""
        legs = self._recipe[0]
        yield from (stage.workload for leg in legs for stage in leg.stages if isinstance(stage, Compute))
        for body in _bodies_of(legs):
            yield from body.workloads()

    def output_space(self, position: int) -> Space | None:
        """The device's memory in which an output can stay, if there is one."""
        return self._spaces.get(self._outputs[position])

    def run(
        self,
        inputs: list[Handle],
        allocators: Mapping[int, Allocator] | None = None,
        times: list[StepTime] | None = None,
    ) -> list[Any]:
        """`allocators` are offers, by the position of their output. `times` gains a record for each step."""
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
        all_bytes = all_operations = working_bytes = started = 0
        try:
            for leg, measured in self._measured:
                actions, planned, operations, working = self._actions(leg, values)
                working_bytes += working
                all_bytes, all_operations = all_bytes + planned, all_operations + operations
                if leg:
                    _require_within(all_bytes, all_operations, self._recipe[-1])
                started += 1
                for action in actions:
                    action(run)
                if measured is not None:
                    values += tuple(slots[measured].ravel().tolist())
        except MemoryError:
            raise InputError("these inputs need more memory than is free") from None
        except InputError as error:
            raise self._doubted(error, len(values), started) from error.__cause__
        finally:
            run.slots, run.allocators, run.times = [], {}, None
            self._idle.give_back(run, working_bytes)
        if spent := tally.get():
            spent.operations += all_operations
        results = [slots[slot] for slot in self._outputs]
        for position in self._copied:
            results[position] = results[position].copy()
        return results

    def _unchecked(self, bound: int = 0, started: int = 0) -> Iterator[Guesses]:
        """Yield the alternative to each guess that is still open, with so many symbols bound and legs started."""
        legs, symbols, checks, _ = self._recipe
        yield from (check.instead for check in checks if check.instead and not check.symbols <= {*symbols[:bound]})
        for body in _bodies_of(legs[started:]):
            yield from body._unchecked()

    def _doubted(self, error: InputError, bound: int, started: int) -> InputError:
        """A guess that has yet to be checked may be what led to a fault."""
        unchecked = list(dict.fromkeys(self._unchecked(bound, started)))
        if not unchecked or (isinstance(error, WrongGuessError) and error.is_certain):
            return error
        inner = error.candidates if isinstance(error, WrongGuessError) else ()
        return WrongGuessError(str(error), [*unchecked, *inner], is_certain=False)

    def _within_reach(self, slot: int, x: Handle) -> Handle:
        return x if isinstance(x, np.ndarray) or x.space == self._spaces.get(slot) else x.read()


def _spaces_of(legs: Sequence[_Leg], copied: Iterable[int]) -> dict[int, Space | None]:
    """For a slot that only one device reads and writes, that device's memory."""
    spaces: dict[int, Space | None] = dict.fromkeys(
        [*copied, *(leg.measured for leg in legs if leg.measured is not None)]
    )
    for stage in (stage for leg in legs for stage in leg.stages):
        space = stage.workload.space if isinstance(stage, Compute) and isinstance(stage.workload, OnDevice) else None
        for slot in stage.slots:
            spaces[slot] = space if spaces.get(slot, space) == space else None
    return spaces


def _bodies_of(legs: Sequence[_Leg]) -> Iterator[Any]:
    """Yield the plan of each body of these legs' branches and loops."""
    for runner in (stage.runner for leg in legs for stage in leg.stages if isinstance(stage, Choose)):
        yield from runner.bodies if isinstance(runner, Branch) else [runner.body]


def _is_branch(node: Node) -> bool:
    """A branch's results are its body's, which are new arrays. A loop of no rounds gives back its inputs."""
    return isinstance(node.op, Result) and isinstance(node.inputs[0].op, If)


def _control_stages(nodes: Iterable[Node], slots: dict[Node, int], assignment: Assignment) -> Iterator[Stage]:
    for node in nodes:
        if isinstance(node.op, Control):
            runner = runner_of(node.op, tuple(map(Plan, assignment.bodies[node])))
            yield Choose(runner, tuple(map(slots.__getitem__, node.inputs)), slots.setdefault(node, len(slots)))
        elif isinstance(node.op, Result):
            yield Pick(node.op, slots[node.inputs[0]], slots.setdefault(node, len(slots)))


def _bound(
    legs: Sequence[_Leg],
    symbols: Sequence[Symbol],
    checks: Iterable[Check],
    allowed: Limits,
    leg: int,
    values: tuple[int, ...],
) -> tuple[list[Action], int, int, int]:
    """Return a leg's actions, the bytes and operations that count against the limits, and its working memory."""
    sizes = Sizes(dict(zip(symbols, values, strict=False)))
    require_checks(checks, sizes)
    planned, operations = _cost(legs[leg], sizes, allowed)
    _require_within(planned, operations, allowed)
    working = sum(stage.workload.working_bytes(sizes) for stage in legs[leg].stages if isinstance(stage, Compute))
    return [stage.bind(sizes) for stage in legs[leg].stages], planned, operations, working


def _cost(leg: _Leg, sizes: Sizes, allowed: Limits) -> tuple[int, int]:
    planned = operations = 0
    for stage in leg.stages:
        if isinstance(stage, Generate) and not isinstance(stage.op, ops.Const):
            planned += sizes(stage.op.infer().bytes)
        elif isinstance(stage, Compute):
            planned += sum(sizes(type_.bytes) for _, type_ in stage.outputs)
            if allowed.memory_bytes or not isinstance(stage.workload, OnDevice):
                planned += stage.workload.working_bytes(sizes)
            operations += sum(sizes(step.operations) for step in stage.workload.steps)
    return planned, operations


def _require_within(planned: int, operations: int, allowed: Limits) -> None:
    if reason := _excess(planned, operations, allowed):
        raise InputError(f"for these inputs, {reason}")


def _excess(planned: int, operations: int, allowed: Limits) -> str | None:
    """Within these limits no size or address can overflow 64 bits."""
    too_large = allowed.excess("memory_bytes", planned, "a run needs {} bytes of memory")
    return too_large or allowed.excess("operations", operations, "a run takes {} operations")
