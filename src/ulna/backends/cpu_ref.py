"""CpuRef: each primitive in turn, by its NumPy evaluator."""

from __future__ import annotations

import math
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence

from ulna import interruption
from ulna.backend import Partition, Span, Step, content_key
from ulna.errors import InputError
from ulna.ir import ops, reference
from ulna.ir.dims import LARGEST_SIZE, Dim, Sizes, product
from ulna.ir.graph import Node, describe
from ulna.ir.labels import label
from ulna.ir.scalar.dtypes import Array


class CpuRef:
    name = "CpuRef"

    def validate(self, node: Node) -> str | None:
        return None

    def validate_island(self, partition: Partition) -> str | None:
        return None

    def link(self, executable: ReferenceWorkload) -> ReferenceWorkload:
        return executable

    def compile(self, partition: Partition) -> ReferenceWorkload:
        return ReferenceWorkload(partition)


def step_of(node: Node) -> Step:
    moved = sum(each.type.bytes for each in (node, *dict.fromkeys(node.inputs)))
    product_type = node.inputs[0].dtype.name if isinstance(node.op, ops.MatMul | ops.Conv) else None
    name = label("{} {}{}", type(node.op).__name__, node.dtype, node.shape)
    return Step(name, node.sources, _operations(node), moved, product_type)


def product_operations(node: Node) -> Dim:
    """A multiply and an add for each term of a convolution or matrix product. Any other node has none."""
    if isinstance(node.op, ops.Conv):
        return 2 * node.size * product(node.inputs[1].shape[:-1])
    return 2 * node.size * node.inputs[0].shape[-1] if isinstance(node.op, ops.MatMul) else 0


def _operations(node: Node) -> Dim:
    """Outside products, whatever is done to an element counts as one."""
    match node.op:
        case ops.MatMul() | ops.Conv():
            return product_operations(node)
        case ops.Pool(_, window):
            return node.size * product(window.size)
        case ops.Reduce():
            return node.inputs[0].size
    return node.size


class ReferenceWorkload:
    """It keeps nothing between runs, so it serves as its own working memory."""

    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._constants = {node: node.array for node in partition.nodes if node.array is not None}
        self._nodes = [node for node in partition.nodes if node.array is None]
        self._last_reader = {
            each: node for node in self._nodes for each in node.inputs if each not in partition.outputs
        }
        self.steps = list(map(step_of, self._nodes))

    def weights(self) -> dict[Hashable, Array]:
        return {content_key(array): array for array in self._constants.values()}

    def share_weights(self, held: Mapping[Hashable, Array]) -> None:
        for node, array in self._constants.items():
            self._constants[node] = held.get(content_key(array), array).reshape(array.shape)
            object.__setattr__(node.op, "array", self._constants[node])  # the same elements; this frees the copy

    def working_bytes(self, sizes: Sizes) -> int:
        """The most that its tensors take at once. NumPy's own temporaries come on top."""
        held: dict[Node, int] = {}
        live = most = 0
        for node in self._nodes:
            source = node.inputs[0] if isinstance(node.op, ops.Broadcast) else node  # a broadcast is a view
            held[node] = sizes(source.type.bytes)
            live += held[node]
            most = max(most, live)
            live -= sum(held.pop(each, 0) for each in node.inputs if self._last_reader.get(each) is node)
        return most

    def new_memory(self) -> ReferenceWorkload:
        return self

    def execute(self, sizes: Sizes, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self.time_steps(sizes, inputs, outputs)

    def time_steps(self, sizes: Sizes, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Span]:
        values = self._constants | dict(zip(self._partition.inputs, inputs, strict=True))
        spans = list(self._evaluate(sizes, values))
        for node, output in zip(self._partition.outputs, outputs, strict=True):
            output[...] = values[node]
        return spans

    def _evaluate(self, sizes: Sizes, values: dict[Node, Array]) -> Iterator[Span]:
        for node in self._nodes:
            interruption.checkpoint()
            start = time.perf_counter()
            if math.prod(filter(None, sizes.of(node.shape))) > LARGEST_SIZE:
                raise MemoryError
            try:
                values[node] = reference.evaluate(
                    ops.map_formulas(node.op, sizes), [values[each] for each in node.inputs]
                )
            except InputError as error:
                raise InputError(f"{describe(node.sources)}: {error}") from None
            for each in set(node.inputs):
                if self._last_reader.get(each) is node:
                    del values[each]
            yield Span(start, time.perf_counter() - start)
