"""Specializes a decoder for generating text: its cache grows in place, and it gives only the last position's logits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ulna import log
from ulna.compiler.passes.rewriting import IsShared, Rule, is_cast, is_weight, reapply, rewrite_by_node
from ulna.compiler.passes.sizes import unify_sizes
from ulna.importers.request import PAST_LENGTH, Decoding
from ulna.ir import dims, ops
from ulna.ir.dims import Atom, Dim, Symbol
from ulna.ir.graph import Check, Graph, Node, Port, readers_of
from ulna.ir.scalar.dtypes import UINT8
from ulna.ir.types import TensorType
from ulna.layers.builder import Builder, crediting, size_tensor
from ulna.layers.nn.attention import with_new_rows
from ulna.layers.tensor.elementwise import cast
from ulna.layers.tensor.movement import narrow, reshape, take_ranges


def for_decoding(graph: Graph, decoding: Decoding) -> Graph:
    return _with_last_logits(unify_sizes(_with_caches_in_place(graph, dict(decoding.caches))), decoding.logits)


# The cache


class _Cache(NamedTuple):
    past: Port
    axis: int
    present: Node
    """The Concat or the Append, which may work on floats that are wider than the cache's."""


def _with_caches_in_place(graph: Graph, names: Mapping[str, str]) -> Graph:
    """Make each past a donated tensor with room to spare, and each present that tensor with the new rows in it.

    All have the same room, and as many rows in use as the last axis of a further input says.
    """
    outputs, readers = {port.name: port.node for port in graph.outputs}, readers_of(graph.nodes)
    found = {port.name: _cache(port, outputs[names[port.name]], readers) for port in graph.inputs if port.name in names}
    if odd := [name for name, cache in found.items() if cache is None]:
        log.logger.info(
            "the key-value cache is copied at each step, since the model does not just append to %r", odd[0]
        )
        return graph
    caches = [cache for cache in found.values() if cache]
    length, room = Symbol("past length").dim, Symbol("cache's room").dim
    lengths: dict[Atom, Dim] = {s: length for c in caches for s in dims.symbols_of(c.past.type.shape[c.axis])}
    stores = {cache.past.name: _store_for(cache, room) for cache in caches}
    updates: dict[str, Node] = {}

    def respelled(dim: Dim) -> Dim:
        return dims.substitute(dim, lengths)

    def respell(node: Node, _: IsShared) -> Node | None:
        op = ops.map_formulas(node.op, respelled)
        return None if op is node.op else reapply(node, *node.inputs, op=op)

    def updating(cache: _Cache) -> Rule:
        def update(node: Node, _: IsShared) -> Node:
            store, new = stores[cache.past.name].node, node.inputs[1]
            starts = node.inputs[2] if isinstance(node.op, ops.Append) else reshape(size_tensor([length]), [1, 1])
            updates[names[cache.past.name]] = whole = with_new_rows(store, cast(new, store.dtype), starts, cache.axis)
            shape = [*map(respelled, cache.present.shape)]
            return cast(take_ranges(whole, [0] * len(shape), [1] * len(shape), shape), node.dtype)

        return update

    rules = {cache.present: updating(cache) for cache in caches}
    graph = rewrite_by_node(graph, lambda node: rules.get(node, respell))
    checks = [
        replace(c, left=respelled(c.left), right=respelled(c.right), when=respelled(c.when)) for c in graph.checks
    ]
    checks += (Check(respelled(c.present.shape[c.axis]), room, False, "{} rows exceed the cache's {}") for c in caches)
    marker = TensorType(UINT8, (0, length))
    count = len(graph.required_inputs)
    required = (*(stores.get(port.name, port) for port in graph.inputs[:count]), _input(PAST_LENGTH, ops.Input(marker)))
    return replace(
        graph,
        inputs=(*required, *graph.inputs[count:]),
        outputs=tuple(
            Port(port.name, node, node.type) if (node := updates.get(port.name)) else port for port in graph.outputs
        ),
        checks=tuple({(c.left, c.right, c.is_equality, c.when, c.instead): c for c in reversed(checks)}.values())[::-1],
    )


def _cache(past: Port, present: Node, readers: Mapping[Node, list[Node]]) -> _Cache | None:
    """Find how a past becomes its present, or return None unless rows are appended and nothing else reads it."""
    axes = [axis for axis, size in enumerate(past.type.shape) if not isinstance(size, int)]
    present = present.inputs[0] if is_cast(present) else present
    if len(axes) != 1 or past.type.shape[0] != 1 or not present.inputs:
        return None
    is_concat = present.op == ops.Concat(axes[0]) and len(present.inputs) == 2
    old = present.inputs[0]
    is_read_once = readers[old] == [present] and old not in present.inputs[1:]
    is_past = old is past.node or (is_cast(old) and readers[past.node] == [old])
    return (
        _Cache(past, axes[0], present)
        if is_read_once and is_past and (is_concat or isinstance(present.op, ops.Append))
        else None
    )


def _store_for(cache: _Cache, room: Dim) -> Port:
    shape = tuple(room if axis == cache.axis else size for axis, size in enumerate(cache.past.type.shape))
    return _input(cache.past.name, ops.Input(TensorType(cache.past.type.dtype, shape), is_donated=True))


def _input(name: str, op: ops.Input) -> Port:
    return Port(name, Node(op, (), op.type), op.type)


# The last position


def _with_last_logits(graph: Graph, name: str) -> Graph:
    """Compute only the last row of all that leads, row by row, to nothing but the logits."""
    logits = next(port.node for port in graph.outputs if port.name == name)
    if logits.rank < 2 or logits.shape[-2] == 1 or graph.roots.count(logits) > 1:
        return graph
    readers, roots = readers_of(graph.nodes), set(graph.roots)
    axes: dict[Node, int] = {}
    for node in reversed(graph.nodes):
        wanted = {axis for reader in readers[node] for axis in _axes_read(reader, axes.get(reader), node)}
        wanted |= {logits.rank - 2} if node is logits else {None} if node in roots else set()
        axis = wanted.pop() if len(wanted) == 1 else None
        if axis is not None and _input_axes(node, axis):
            axes[node] = axis
    if logits not in axes:
        return graph

    new: dict[Node, Node] = {}
    with Builder():
        for node, axis in reversed(axes.items()):
            inputs = (
                new[each] if each in new else each if own is None else _last_row(each, own)
                for each, own in zip(node.inputs, _input_axes(node, axis), strict=True)
            )
            shape = tuple(1 if each == axis else size for each, size in enumerate(node.shape))
            new[node] = reapply(node, *inputs, op=ops.Reshape(shape) if isinstance(node.op, ops.Reshape) else None)
    last = new[logits]
    return replace(
        graph,
        outputs=tuple(Port(name, last, last.type) if port.name == name else port for port in graph.outputs),
        checks=(*graph.checks, Check(1, logits.shape[-2], False, "there must be at least {} token, not {}")),
    )


def _last_row(x: Node, axis: int) -> Node:
    with crediting(x.sources):
        return narrow(x, axis, x.shape[axis] - 1, 1)


def _axes_read(reader: Node, axis: int | None, x: Node) -> Iterator[int | None]:
    """Yield the axis of `x` whose last row is all that a reader needs, or None for the whole of it."""
    if axis is None:
        yield None
    else:
        yield from (own for each, own in zip(reader.inputs, _input_axes(reader, axis), strict=True) if each is x)


def _input_axes(node: Node, axis: int) -> Sequence[int | None]:
    """Return for each input the axis whose rows become this axis's, if it has one. Empty if the node mixes rows."""
    match node.op:
        case ops.Map():
            return [None if each.shape[axis] == 1 else axis for each in node.inputs]
        case ops.MatMul() if axis == node.rank - 2 and is_weight(node.inputs[1]):  # attention stays whole
            return [axis, None]
        case ops.Reduce(_, axes) if axis not in axes:
            return [axis]
        case ops.RoundBlocks() if axis < node.rank - 1:
            return [axis]
        case ops.Transpose(order):
            return [order[axis]]
        case ops.Reshape(shape):
            old, before = node.inputs[0].shape, dims.product(shape[:axis])
            return [i for i, size in enumerate(old) if size == shape[axis] and dims.product(old[:i]) == before][:1]
    return []
