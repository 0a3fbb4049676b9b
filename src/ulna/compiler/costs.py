"""The arithmetic and the memory of a run, worked out without compiling anything."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Protocol, runtime_checkable

from ulna.backend import Backend, Partition
from ulna.compiler.arena import Life, plan_arena
from ulna.compiler.assignment import Assignment
from ulna.compiler.fusion.kernels import Program
from ulna.compiler.fusion.lifetimes import phases_of, temporary_lives
from ulna.ir import dims, ops
from ulna.ir.control import Control, While
from ulna.ir.dims import Dim, Shape, Sizes
from ulna.ir.graph import Graph, Node
from ulna.layers.constant_folding import elements_of

_ALIGNMENT = 64
_ENDLESS = 2**31 - 1
"""A loop with this many rounds relies on its condition to stop it."""


@runtime_checkable
class _Fusing(Protocol):
    def program(self, partition: Partition) -> Program: ...


def sizes_for(graph: Graph, shapes: Iterable[Iterable[int | None]]) -> Sizes:
    """Bind the symbols of the first inputs to these shapes, in which a size that is not known is None."""
    pairs = (
        pair
        for port, shape in zip(graph.inputs, shapes, strict=False)
        for pair in zip(port.type.shape, shape, strict=True)
    )
    return Sizes({symbol: size for dim, size in pairs if size is not None and (symbol := dims.as_symbol(dim))})


def size_if_known(dim: Dim, sizes: Sizes) -> int | None:
    return sizes(dim) if dims.symbols_of(dim) <= sizes.values.keys() else None


def multiply_adds(graph: Graph, sizes: Sizes) -> int | None:
    """Count the multiply-adds of the products, with the slower side of each branch and every round that a loop allows.

    None if it depends on data, or on a size that is not known.
    """
    return _total(_multiply_adds(node, sizes) for node in graph.nodes)


def _multiply_adds(node: Node, sizes: Sizes) -> int | None:
    match node.op:
        case ops.Conv():
            return size_if_known(node.size * dims.product(node.inputs[1].shape[:-1]), sizes)
        case ops.MatMul() | ops.PackedMatMul():
            return size_if_known(node.size * node.inputs[0].shape[-1], sizes)
        case ops.Attention():
            return size_if_known((node.inputs[0].size + node.size) * node.inputs[1].shape[2], sizes)
        case While((body,)):
            each, most = multiply_adds(body, *_sizes_of_bodies(node, sizes)), elements_of(node.inputs[0])
            rounds = None if most is None else size_if_known(most.item(), sizes)
            return each and (None if rounds is None or rounds >= _ENDLESS else each * max(rounds, 0))
        case Control(bodies):
            sides = list(map(multiply_adds, bodies, _sizes_of_bodies(node, sizes)))
            return None if None in sides else max(filter(None, sides), default=0)
    return 0


def planned_bytes(assignment: Assignment, sizes: Sizes) -> int | None:
    """Count the bytes of the inputs, the outputs and the tensors between them, or return None if they are not known.

    Weights and scratch are left out.
    """
    inputs = (port.type.bytes for port in assignment.graph.inputs)
    return _total([*(size_if_known(each, sizes) for each in inputs), _computed_bytes(assignment, sizes)])


def _computed_bytes(assignment: Assignment, sizes: Sizes) -> int | None:
    """Count the bytes of each workload's arena, and of its results, which last until the run ends."""
    amounts: list[Dim] = []
    for backend, part in assignment.partitions():
        if backend is not None:
            amounts += [_arena_bytes(backend, part), *(node.type.bytes for node in part.outputs)]
    of_bodies = (
        each
        for node, bodies in assignment.bodies.items()
        for each in map(_computed_bytes, bodies, _sizes_of_bodies(node, sizes))
    )
    return _total([*(size_if_known(each, sizes) for each in amounts), *of_bodies])


def _arena_bytes(backend: Backend, part: Partition) -> Dim:
    if isinstance(backend, _Fusing):
        program = backend.program(part)
        return plan_arena(temporary_lives(program, phases_of(program.kernels)), _ALIGNMENT).size
    return plan_arena(_unfused_lives(part), _ALIGNMENT).size


def _unfused_lives(part: Partition) -> Mapping[Node, Life]:
    last, lasting = {each: i for i, node in enumerate(part.nodes) for each in node.inputs}, set(part.outputs)
    return {
        node: Life(node.type.bytes, i, last.get(node, i))
        for i, node in enumerate(part.nodes)
        if node.array is None and node not in lasting
    }


def _sizes_of_bodies(node: Node, sizes: Sizes) -> list[Sizes]:
    assert isinstance(node.op, Control)

    def known(shape: Shape) -> list[int | None]:
        return [size_if_known(dim, sizes) for dim in shape]

    shapes, bodies = [known(each.shape) for each in node.inputs[1:]], node.op.bodies
    if not isinstance(node.op, While):
        return [sizes_for(bodies[0], shapes), sizes_for(bodies[1], shapes[len(bodies[0].inputs) :])]
    # The round's number is a scalar, like the flag in its place. A size that the body changes is not known.
    (body,), carried = bodies, slice(1, 1 + node.op.carried)
    shapes[carried] = [
        [
            size if before == after else None
            for size, before, after in zip(shape, x.node.shape, y.node.shape, strict=True)
        ]
        for shape, x, y in zip(shapes[carried], body.inputs[carried], body.outputs[carried], strict=True)
    ]
    return [sizes_for(body, shapes)]


def _total(amounts: Iterable[int | None]) -> int | None:
    listed = list(amounts)
    return None if None in listed else sum(filter(None, listed))
