"""Compiles an assigned graph's partitions, and orders them as the stages of a plan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ulna.backend import UpdatesInPlace
from ulna.compiled.plan import Branch, Compute, Control, Generate, Loop, Pick, Plan, Segment, Stage
from ulna.compiler.assignment import Assignment
from ulna.compiler.partitioning import GENERATED
from ulna.ir import control, dims, ops
from ulna.ir.dims import Dim, Formula, Symbol
from ulna.ir.graph import Check, Node, symbols_in
from ulna.ir.size_program import Opcode, Operand, SizeAssembler


def plan_of(assignment: Assignment, *, is_last_use: bool = False) -> Plan:
    graph = assignment.graph
    axes = {
        symbol: (i, axis)
        for i, port in enumerate(graph.inputs)
        for axis, dim in enumerate(port.type.shape)
        if (symbol := dims.as_symbol(dim))
    }
    symbols, unmeasured, unchecked = list(axes), list(graph.measures), list(graph.checks)
    slots = {port.node: i for i, port in enumerate(graph.inputs)}
    segments, stages, fresh = list[Segment](), list[Stage](), set[Node]()

    def generate(nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node not in slots and isinstance(node.op, GENERATED) and symbols_in(node.op) <= set(symbols):
                stages.append(Generate(node.op, slots.setdefault(node, len(slots))))

    def end_segment(measured: int | None) -> None:
        bound, waiting = set(symbols), unchecked.copy()
        unchecked[:] = [check for check in waiting if not check.symbols <= bound]
        segments.append(_segment(stages, measured, [check for check in waiting if check.symbols <= bound], symbols))
        stages.clear()

    def measure_what_is_ready() -> None:
        for measure in list(unmeasured):
            generate([measure.node])
            if measure.node in slots:
                end_segment(slots[measure.node])
                symbols.extend(measure.symbols)
                unmeasured.remove(measure)

    measure_what_is_ready()
    for part, compiled in assignment.compile(is_last_use=is_last_use):
        if compiled is None:
            generate(part.nodes)
            stages += _control_stages(part.nodes, slots, assignment)
        else:
            executable = compiled[1]
            reused = dict(executable.in_place) if isinstance(executable, UpdatesInPlace) else {}
            slots.update((part.outputs[result], slots[part.inputs[source]]) for result, source in reused.items())
            new = (node for position, node in enumerate(part.outputs) if position not in reused)
            outputs = tuple((slots.setdefault(node, len(slots)), node.type) for node in new)
            stages.append(Compute(*compiled, tuple(map(slots.__getitem__, part.inputs)), outputs))
            fresh.update(part.outputs)
        measure_what_is_ready()
    generate(graph.roots)
    end_segment(None)

    results = [port.node for port in graph.outputs]
    copied = (i for i, node in enumerate(results) if node in results[:i] or not (node in fresh or _is_branch(node)))
    output_slots = tuple(map(slots.__getitem__, results))
    return Plan(len(graph.inputs), len(slots), tuple(axes.values()), tuple(segments), output_slots, tuple(copied))


def kind_of(op: control.Control) -> Branch | Loop:
    """Describe a branch or a loop without its bodies."""
    if isinstance(op, control.While):
        goes_on, *results = (port.node for port in op.bodies[0].outputs)
        return Loop(op.carried, len(results) - op.carried, not goes_on.array)
    return Branch(len(op.bodies[0].inputs))


def _is_branch(node: Node) -> bool:
    """Whether a node is a branch's result, which is a new array. A loop of no rounds gives back its inputs."""
    return isinstance(node.op, control.Result) and isinstance(node.inputs[0].op, control.If)


def _control_stages(nodes: Iterable[Node], slots: dict[Node, int], assignment: Assignment) -> Iterator[Stage]:
    for node in nodes:
        if isinstance(node.op, control.Control):
            bodies, inputs = map(plan_of, assignment.bodies[node]), map(slots.__getitem__, node.inputs)
            yield Control(kind_of(node.op), tuple(bodies), tuple(inputs), slots.setdefault(node, len(slots)))
        elif isinstance(node.op, control.Result):
            yield Pick(node.op, slots[node.inputs[0]], slots.setdefault(node, len(slots)))


def _segment(
    stages: Sequence[Stage], measured: int | None, checks: Sequence[Check], symbols: Sequence[Symbol]
) -> Segment:
    computes = [stage for stage in stages if isinstance(stage, Compute)]
    generated = [
        each.op.infer() for each in stages if isinstance(each, Generate) and not isinstance(each.op, ops.Const)
    ]
    types = [*generated, *(type_ for stage in computes for _, type_ in stage.outputs)]
    formulas = tuple(dict.fromkeys(dim for type_ in types for dim in type_.shape if isinstance(dim, Formula)))
    sizes = SizeAssembler()

    def total(amounts: Iterable[Dim]) -> Operand:
        return sizes.apply(Opcode.ADD, 0, *map(sizes.value, amounts))

    results = [
        sizes.apply(Opcode.MAX, 0, *(_failure(sizes, check) for check in checks)),
        total(type_.bytes for type_ in types),
        total(step.operations for stage in computes for step in stage.executable.steps),
        *map(sizes.value, formulas),
    ]
    return Segment(tuple(stages), measured, tuple(checks), sizes.finish(results, symbols), formulas)


def _failure(sizes: SizeAssembler, check: Check) -> Operand:
    """Write the instructions that give 1 if a check fails, and otherwise 0."""

    def differ(a: Operand, b: Operand) -> Operand:
        return sizes.apply(Opcode.ADD, sizes.apply(Opcode.LESS, a, b), sizes.apply(Opcode.LESS, b, a))

    left, right = sizes.value(check.left), sizes.value(check.right)
    is_false = differ(left, right) if check.is_equality else sizes.apply(Opcode.LESS, right, left)
    return sizes.apply(Opcode.MUL, is_false, differ(sizes.value(check.when), 0))
