"""CpuRef: each primitive in turn, by its NumPy evaluator."""

from __future__ import annotations

import math
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ulna import interruption
from ulna.backend import Partition, Span, Step, content_key
from ulna.compiled.cpu_ref import Instruction, RefExecutable
from ulna.errors import InputError
from ulna.ir import ops, reference
from ulna.ir.dims import LARGEST_SIZE, Dim, Sizes, product
from ulna.ir.graph import Node, describe
from ulna.ir.labels import label
from ulna.ir.reference import host
from ulna.ir.scalar.dtypes import Array


class CpuRef:
    name = "CpuRef"
    fingerprint = "CpuRef"
    """Its executables depend on nothing of the machine."""

    def validate(self, node: Node) -> str | None:
        return None

    def validate_island(self, partition: Partition) -> str | None:
        return None

    def compile(self, partition: Partition) -> RefExecutable:
        return executable_for(partition)

    def link(self, executable: RefExecutable) -> RefWorkload:
        return RefWorkload(executable)


def executable_for(partition: Partition) -> RefExecutable:
    """Number a partition's tensors, and list its primitives in order."""
    # A stored constant is contiguous, and the order of a sum may depend on the layout.
    constants = {node: np.asarray(node.array, order="C") for node in partition.nodes if node.array is not None}
    computed = [node for node in partition.nodes if node.array is None]
    slots = {node: slot for slot, node in enumerate((*partition.inputs, *constants, *computed))}
    outputs = tuple(slots[node] for node in partition.outputs)
    last_readers = {slots[each]: node for node in computed for each in node.inputs if each not in partition.outputs}
    instructions = []
    for node in computed:
        operands = tuple(slots[each] for each in node.inputs)
        stored = node.inputs[0] if isinstance(node.op, ops.Broadcast) else node  # a broadcast is a view
        releases = tuple(slot for slot in dict.fromkeys(operands) if last_readers.get(slot) is node)
        instructions.append(Instruction(node.op, operands, node.shape, stored.type.bytes, releases))
    steps = tuple(map(step_of, computed))
    return RefExecutable(len(partition.inputs), tuple(constants.values()), tuple(instructions), outputs, steps)


def step_of(node: Node) -> Step:
    moved = sum(each.type.bytes for each in (node, *dict.fromkeys(node.inputs)))
    product_type = node.inputs[0].dtype.name if isinstance(node.op, ops.Product) else None
    kind = f"{type(node.op).__name__}({node.op.name})" if isinstance(node.op, ops.Host) else type(node.op).__name__
    return Step(label("{} {}{}", kind, node.dtype, node.shape), node.sources, _operations(node), moved, product_type)


def product_operations(node: Node) -> Dim:
    """Count a multiply and an add for each term of a convolution or matrix product. Any other node has none."""
    if isinstance(node.op, ops.Attention):
        queries, keys, _ = node.inputs[:3]
        return 2 * (queries.size + node.size) * keys.shape[2]
    if isinstance(node.op, ops.Conv):
        return 2 * node.size * product(node.inputs[1].shape[:-1])
    return 2 * node.size * node.inputs[0].shape[-1] if isinstance(node.op, ops.Product) else 0


def _operations(node: Node) -> Dim:
    """Count a node's operations. Outside products, whatever is done to an element counts as one."""
    match node.op:
        case ops.MatMul() | ops.PackedMatMul() | ops.Conv() | ops.Attention():
            return product_operations(node)
        case ops.Pool(_, window):
            return node.size * product(window.size)
        case ops.Reduce():
            return node.inputs[0].size
    return node.size


class RefWorkload:
    """Evaluates an executable's instructions. A run keeps nothing, so this serves as its own working memory."""

    def __init__(self, executable: RefExecutable) -> None:
        self.steps = executable.steps
        self._instructions, self._outputs = executable.instructions, executable.outputs
        self._constants = list(executable.constants)
        self._first_result = executable.input_count + len(self._constants)
        self._host_functions = [
            host.instantiate(each.op) if isinstance(each.op, ops.Host) else None for each in self._instructions
        ]

    def weights(self) -> dict[Hashable, Array]:
        return {content_key(array): array for array in self._constants}

    def share_weights(self, held: Mapping[Hashable, Array]) -> None:
        self._constants = [held.get(content_key(array), array).reshape(array.shape) for array in self._constants]

    def working_bytes(self, sizes: Sizes) -> int:
        """Return the most that its tensors take at once. NumPy's own temporaries come on top."""
        held = [0] * self._first_result
        live = most = 0
        for instruction in self._instructions:
            held.append(sizes(instruction.bytes))
            live += held[-1]
            most = max(most, live)
            live -= sum(held[slot] for slot in instruction.releases)
        return most

    def new_memory(self) -> RefWorkload:
        return self

    def execute(self, sizes: Sizes, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self.time_steps(sizes, inputs, outputs)

    def time_steps(self, sizes: Sizes, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Span]:
        slots = [*inputs, *self._constants]
        spans = list(self._evaluate(sizes, slots))
        for slot, output in zip(self._outputs, outputs, strict=True):
            output[...] = slots[slot]
        return spans

    def _evaluate(self, sizes: Sizes, slots: list[Any]) -> Iterator[Span]:
        for instruction, function, step in zip(self._instructions, self._host_functions, self.steps, strict=True):
            interruption.checkpoint()
            start = time.perf_counter()
            if math.prod(filter(None, sizes.of(instruction.shape))) > LARGEST_SIZE:
                raise MemoryError
            op = ops.map_formulas(instruction.op, sizes)
            try:
                slots.append(reference.evaluate(op, [slots[slot] for slot in instruction.operands], function))
            except InputError as error:
                raise InputError(f"{describe(step.sources)}: {error}") from None
            for slot in instruction.releases:
                slots[slot] = None
            yield Span(start, time.perf_counter() - start)
