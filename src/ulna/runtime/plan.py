"""A compiled graph, as a list of stages that pass arrays to each other through numbered slots."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ulna import dims, reference
from ulna.backend import Step, WorkingMemory, Workload
from ulna.dims import Sizes, Symbol
from ulna.errors import InputError
from ulna.ir import ops
from ulna.ir.control import Control, Result
from ulna.ir.graph import Check, Node, describe, symbols_in
from ulna.ir.types import TensorType
from ulna.optimizer.assignment import Assignment
from ulna.optimizer.partitioning import GENERATED
from ulna.runtime.control import Branch, Loop, pick, runner_of
from ulna.scalar.dtypes import Array

_REMEMBERED_SIZES = 128


class BroadcastError(InputError):
    """The feeds rely on stretching a dynamic size of 1. A plan made for their exact shapes would take them."""


@dataclass(frozen=True)
class _Compute:
    backend: str
    workload: Workload
    inputs: tuple[int, ...]
    outputs: tuple[tuple[int, TensorType], ...]


@dataclass(frozen=True)
class _Generate:
    """A result that depends on no data."""

    op: ops.Op
    slot: int


@dataclass(frozen=True)
class _Measure:
    """Binds the next symbols to the elements of a tensor."""

    slot: int


@dataclass(frozen=True)
class _Control:
    runner: Branch | Loop
    bodies: tuple[Plan, ...]
    inputs: tuple[int, ...]
    slot: int


@dataclass(frozen=True)
class _Pick:
    op: Result
    source: int
    slot: int


@dataclass(frozen=True)
class StepTime:
    backend: str
    step: Step
    seconds: float
    operations: int
    bytes: int


class Plan:
    """It holds no node of the graph, so weights that a backend has repacked are not kept twice."""

    def __init__(self, assignment: Assignment) -> None:
        graph = assignment.graph
        axes = [
            (i, axis, dims.as_symbol(dim))
            for i, port in enumerate(graph.inputs)
            for axis, dim in enumerate(port.type.shape)
        ]
        self._dynamic_axes = [(i, axis) for i, axis, symbol in axes if symbol is not None]
        self._symbols: list[Symbol] = [symbol for _, _, symbol in axes if symbol is not None]
        self._checks = graph.checks
        self._stages: list[_Compute | _Generate | _Measure | _Control | _Pick] = []
        slots = {port.node: i for i, port in enumerate(graph.inputs)}
        unmeasured = list(graph.measures)

        def generate(nodes: Iterable[Node]) -> None:
            for node in nodes:
                if node not in slots and isinstance(node.op, GENERATED) and symbols_in(node.op) <= set(self._symbols):
                    self._stages.append(_Generate(node.op, slots.setdefault(node, len(slots))))

        def measure_what_is_ready() -> None:
            for measure in list(unmeasured):
                generate([measure.node])
                if measure.node in slots:
                    self._stages.append(_Measure(slots[measure.node]))
                    self._symbols += measure.symbols
                    unmeasured.remove(measure)

        measure_what_is_ready()
        for part, compiled in assignment.compile():
            if compiled is None:
                generate(part.nodes)
                self._stages += _control_stages(part.nodes, slots, assignment)
            else:
                outputs = tuple((slots.setdefault(node, len(slots)), node.type) for node in part.outputs)
                self._stages.append(_Compute(*compiled, tuple(map(slots.__getitem__, part.inputs)), outputs))
            measure_what_is_ready()
        generate(graph.roots)

        self._outputs = [slots[port.node] for port in graph.outputs]
        self._output_names = [port.name for port in graph.outputs]
        computed = {slot for stage in self._stages if isinstance(stage, _Compute) for slot, _ in stage.outputs}
        # Inputs, constants and repeats are copied, so that every result is an array of its own.
        self._is_fresh = [slot in computed and slot not in self._outputs[:i] for i, slot in enumerate(self._outputs)]
        self._sizes = functools.lru_cache(_REMEMBERED_SIZES)(
            functools.partial(_checked_sizes, self._symbols, self._checks)
        )
        self._idle: list[dict[int, WorkingMemory]] = []

    def run(self, inputs: list[Array], out: Mapping[int, Array], times: list[StepTime] | None = None) -> list[Array]:
        """`out` has the caller's arrays, by the position of their output. `times` gains a record for each step."""
        try:
            memories = self._idle.pop()
        except IndexError:
            memories = {}
        try:
            slots = self._run_stages(memories, inputs, self._usable_in_place(inputs, out) if out else out, times)
        except MemoryError:
            raise InputError("these inputs need more memory than is free") from None
        finally:
            self._idle.append(memories)
        results = [
            slots[slot] if is_fresh else slots[slot].copy()
            for slot, is_fresh in zip(self._outputs, self._is_fresh, strict=True)
        ]
        for position, array in out.items():
            if array.shape != results[position].shape:
                name, shape = self._output_names[position], list(results[position].shape)
                raise InputError(f"out[{name!r}] has shape {list(array.shape)}, but the model gives {shape}")
        for position, array in out.items():
            if results[position] is not array:
                array[...] = results[position]
                results[position] = array
        return results

    def _usable_in_place(self, inputs: Sequence[Array], out: Mapping[int, Array]) -> dict[int, Array]:
        """By slot."""
        return {
            self._outputs[position]: array
            for position, array in out.items()
            if self._is_fresh[position]
            and array.flags.carray
            and not any(np.may_share_memory(array, x) for x in inputs)
        }

    def _run_stages(
        self,
        memories: dict[int, WorkingMemory],
        inputs: list[Array],
        targets: Mapping[int, Array],
        times: list[StepTime] | None,
    ) -> dict[int, Array]:
        values = tuple([inputs[i].shape[axis] for i, axis in self._dynamic_axes])
        sizes = self._sizes(values)
        slots = dict(enumerate(inputs))
        results: dict[int, list[Array | None]] = {}
        for position, stage in enumerate(self._stages):
            if isinstance(stage, _Compute):
                outputs = []
                for slot, type_ in stage.outputs:
                    shape, target = sizes.of(type_.shape) if values else type_.shape, targets.get(slot)
                    slots[slot] = target if target is not None and target.shape == shape else _allocate(shape, type_)
                    outputs.append(slots[slot])
                memory = memories.get(position) or memories.setdefault(position, stage.workload.new_memory())
                arguments = [slots[slot] for slot in stage.inputs]
                if times is None:
                    memory.execute(sizes, arguments, outputs)
                else:
                    timed = zip(stage.workload.steps, memory.time_steps(sizes, arguments, outputs), strict=True)
                    times += [
                        StepTime(stage.backend, step, s, sizes(step.operations), sizes(step.bytes)) for step, s in timed
                    ]
            elif isinstance(stage, _Control):
                bodies = [functools.partial(body.run, out={}, times=times) for body in stage.bodies]
                results[stage.slot] = stage.runner.run(bodies, [slots[slot] for slot in stage.inputs])
            elif isinstance(stage, _Pick):
                slots[stage.slot] = pick(stage.op, results[stage.source], sizes)
            elif isinstance(stage, _Generate):
                slots[stage.slot] = np.require(
                    reference.evaluate(ops.map_formulas(stage.op, sizes), []), requirements=["C", "A"]
                )
            else:
                values += tuple(slots[stage.slot].ravel().tolist())
                sizes = self._sizes(values)
        return slots


def _control_stages(
    nodes: Iterable[Node], slots: dict[Node, int], assignment: Assignment
) -> Iterator[_Control | _Pick]:
    for node in nodes:
        if isinstance(node.op, Control):
            bodies, inputs = tuple(map(Plan, assignment.bodies[node])), tuple(map(slots.__getitem__, node.inputs))
            yield _Control(runner_of(node.op), bodies, inputs, slots.setdefault(node, len(slots)))
        elif isinstance(node.op, Result):
            yield _Pick(node.op, slots[node.inputs[0]], slots.setdefault(node, len(slots)))


def _allocate(shape: Sequence[dims.Dim], type_: TensorType) -> Array:
    try:
        return np.empty(shape, type_.dtype)
    except ValueError:
        raise MemoryError from None


def _checked_sizes(symbols: Sequence[Symbol], checks: Iterable[Check], values: tuple[int, ...]) -> Sizes:
    """The first symbols bound to `values`, once every check that they settle has passed."""
    sizes = Sizes(dict(zip(symbols, values, strict=False)))
    for check in checks:
        if check.symbols <= sizes.values.keys() and not check.holds(sizes):
            left, right = sizes(check.left), sizes(check.right)
            error = BroadcastError if check.is_broadcast and 1 in (left, right) else InputError
            given = ", ".join(f"{symbol} is {sizes.values[symbol]}" for symbol in sorted(check.symbols))
            raise error(f"{describe(check.sources)}: {check.message.format(left, right)} (where {given})")
    return sizes
