"""Decides which tensors go to memory. Every other one is computed inside the kernel that reads it."""

from __future__ import annotations

import heapq
from collections.abc import Container, Hashable, Mapping, Sequence

from ulna.ir import ops, scalar
from ulna.ir.graph import Node, readers_of
from ulna.ir.scalar.dtypes import BYTES, FLOAT32

_COMPUTING = (ops.Map, ops.Gather, ops.Reduce, ops.Pool)
_CHEAP_STEPS = 4


def has_template(node: Node) -> bool:
    """Whether a node is a product that backends schedule by hand. Those of other types become folds."""
    return isinstance(node.op, ops.Product) and node.inputs[0].dtype in (FLOAT32, *BYTES)


def stored_nodes(nodes: Sequence[Node], outputs: Sequence[Node], templated: Container[Node]) -> set[Node]:
    """The outputs, the end of each product's epilogue, and whatever would otherwise be computed by two kernels."""
    readers = readers_of(nodes)
    stored = set(outputs) | _epilogue_ends(nodes, readers, set(outputs), templated)
    kernels: dict[Node, set[Hashable]] = {}
    for node in reversed(nodes):
        wanted_by: set[Hashable] = set()
        for reader in readers.get(node, ()):
            if isinstance(reader.op, ops.Concat | ops.Pad | ops.Scatter | ops.Cumulate | ops.Attention | ops.Host):
                wanted_by.update((reader, place) for place, each in enumerate(reader.inputs) if each is node)
            elif isinstance(reader.op, ops.Product):
                wanted_by.add(node)
            else:
                wanted_by |= kernels[reader]
        is_computed = isinstance(node.op, _COMPUTING) or (isinstance(node.op, ops.Product) and node not in templated)
        if len(wanted_by) > 1 and is_computed and not _is_cheap_widening(node):
            stored.add(node)
        kernels[node] = {node} if node in stored else wanted_by
    return stored


def _is_cheap_widening(node: Node) -> bool:
    """Tell whether a node only dequantizes, which costs less to do twice than to write out as floats."""
    if (
        not isinstance(node.op, ops.Map)
        or len(node.inputs) != 1
        or node.dtype.itemsize <= node.inputs[0].dtype.itemsize
    ):
        return False
    return sum(bool(part.args) for part in scalar.walk(node.op.expr)) <= _CHEAP_STEPS


def _epilogue_ends(
    nodes: Sequence[Node], readers: Mapping[Node, list[Node]], outputs: set[Node], templated: Container[Node]
) -> set[Node]:
    """Where two products meet, as in a residual block, the later one takes the sum and the earlier one stops short."""
    position = {node: i for i, node in enumerate(nodes)}
    claimed: set[Node] = set()
    ends = set()
    for product in filter(templated.__contains__, reversed(nodes)):
        chain, end, length = [product], product, 1
        waiting: list[int] = []
        while chain[-1] not in outputs:
            for reader in readers.get(chain[-1], ()):
                if position[reader] not in waiting:
                    heapq.heappush(waiting, position[reader])
            if not waiting or (node := nodes[heapq.heappop(waiting)]) in claimed or not _keeps_places(node, product):
                break
            chain.append(node)
            # The epilogue may end where nothing else reads from it, and does so where its elements are narrowest.
            if not waiting and node.dtype.itemsize <= end.dtype.itemsize:
                end, length = node, len(chain)
        claimed.update(chain[:length])
        ends.add(end)
    return ends


def _keeps_places(node: Node, product: Node) -> bool:
    is_table = isinstance(node.op, ops.Gather) and node.inputs[0].array is not None
    return (is_table or isinstance(node.op, ops.Map | ops.Reshape)) and node.size == product.size
