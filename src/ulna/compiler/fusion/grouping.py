"""Walks a partition, keeping each tensor as an expression until it has to be stored."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ulna.compiler.arena import typical
from ulna.compiler.fusion import folds, kernels, ordered
from ulna.compiler.fusion.affine import row_major
from ulna.compiler.fusion.boundaries import has_template, stored_nodes
from ulna.compiler.fusion.host import Counter, HostKernel
from ulna.compiler.fusion.kernels import Buffer, Kernel, Product, Program, View, as_view, has_fold, size_value
from ulna.compiler.fusion.online_attention import AttentionKernel
from ulna.ir import dims, ops, scalar
from ulna.ir.checks import IndexCheck
from ulna.ir.dims import Dim, Shape
from ulna.ir.graph import Node, Source
from ulna.ir.reference.host import is_random
from ulna.ir.scalar import Expr, functions
from ulna.ir.scalar.dtypes import INT64, integer_limits, is_arithmetic

_MOST_LAYERS = 512
"""In one expression. Movement adds no parts, but each tensor lists the layers before it."""

_LONG_ROW = 8
"""Enough for a vector."""

_MANY_READS = 3
"""A transposed tensor whose elements are read so often is worth storing in order first."""

_CHEAP_PARTS = 6
"""A load and a dequantization: worth repeating rather than storing."""


@dataclass(frozen=True)
class _Lazy:
    """A tensor's element as an expression of its coordinates, and the layers whose work that holds."""

    expr: Expr
    sources: frozenset[Source] = frozenset()


def group(
    inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Node], templated: Container[Node]
) -> Program:
    """Group nodes into kernels. A product that is not among the `templated` becomes a fold."""
    grouper = _Grouper(templated)
    input_buffers = tuple(grouper.allocate(node).buffer for node in inputs)
    stored = stored_nodes(nodes, outputs, templated)
    for node in nodes:
        grouper.add(node)
        if node in stored or not grouper.may_grow(node):
            grouper.view(node)
        if grouper.layers(node) > _MOST_LAYERS:
            grouper.store(node)
    output_buffers: list[Buffer] = []
    for node in outputs:
        view = grouper.view(node)
        if not view.is_whole or view.buffer.array is not None or view.buffer in (*input_buffers, *output_buffers):
            view = grouper.store(node)
        output_buffers.append(view.buffer)
    return Program(input_buffers, tuple(grouper.kernels), tuple(output_buffers))


class _Grouper:
    def __init__(self, templated: Container[Node]) -> None:
        self._templated = templated
        self.kernels: list[Kernel] = []
        self._lazy: dict[Node, _Lazy] = {}

    def add(self, node: Node) -> None:
        if node.size == 0:
            self.allocate(node)
        elif isinstance(node.op, ops.Concat):
            self._concat(node, node.op)
        elif isinstance(node.op, ops.Pad):
            self._pad(node, node.op)
        elif isinstance(node.op, ops.Scatter):
            self._scatter(node, node.op)
        elif isinstance(node.op, ops.Attention):
            self._attention(node, node.op)
        elif isinstance(node.op, ops.Host):
            self._host(node, node.op)
        elif isinstance(node.op, ops.Cumulate):
            term, sources = self._unless(node.inputs[0], has_fold), node.sources | self._lazy[node.inputs[0]].sources
            self.kernels.append(ordered.cumulate_kernel(node.op, self.allocate(node), term, sources))
        elif isinstance(node.op, ops.Product) and node in self._templated:
            left, right = self._rows(node.inputs[0]), self.view(node.inputs[1])
            if isinstance(node.op, ops.Conv) and not right.is_whole:
                right = self.store(node.inputs[1])
            product = Product(node.op, left, right)
            self.kernels.append(Kernel(self.allocate(node), kernels.product_leaf(node.dtype), node.sources, product))
        else:
            expr = self._expression(node)
            self._lazy[node] = _Lazy(expr, node.sources.union(*(self._lazy[each].sources for each in node.inputs)))

    # Memory

    def allocate(self, node: Node) -> View:
        view = View(Buffer(node.dtype, node.size), node.shape, row_major(node.shape))
        self._lazy[node] = _Lazy(kernels.load(view))
        return view

    def store(self, node: Node) -> View:
        """Computes a tensor into a buffer of its own, from which later readers load it."""
        lazy = self._lazy[node]
        view = self.allocate(node)
        self._write(view, lazy)
        return view

    def view(self, node: Node) -> View:
        return as_view(self._lazy[node].expr, node.shape) or self.store(node)

    def _whole(self, node: Node) -> View:
        view = self.view(node)
        return view if view.is_whole else self.store(node)

    def _rows(self, node: Node) -> View:
        """Return a view whose last axis is contiguous."""
        view = self.view(node)
        return view if 1 in (view.address.strides[-1], view.shape[-1]) else self.store(node)

    def _write(self, target: View, lazy: _Lazy) -> None:
        if dims.product(target.shape) != 0:
            self.kernels.append(Kernel(target, lazy.expr, lazy.sources))

    def _concat(self, node: Node, op: ops.Concat) -> None:
        whole = self.allocate(node)
        starts: list[Dim] = [0] * node.rank
        for part in node.inputs:
            lazy = self._lazy[part]
            self._write(_box(whole, starts, part.shape), replace(lazy, sources=lazy.sources | node.sources))
            starts[op.axis] += part.shape[op.axis]

    def _pad(self, node: Node, op: ops.Pad) -> None:
        x, fill = node.inputs
        border = _Lazy(
            kernels.map_indices(self._cheap(fill), lambda a: replace(a, strides=(0,) * node.rank)), node.sources
        )
        whole, lazy = self.allocate(node), self._lazy[x]
        for axis in range(node.rank):
            for start, size in ((0, op.before[axis]), (op.before[axis] + x.shape[axis], op.after[axis])):
                starts = (*op.before[:axis], start, *(0,) * (node.rank - axis - 1))
                self._write(_box(whole, starts, (*x.shape[:axis], size, *node.shape[axis + 1 :])), border)
        self._write(_box(whole, op.before, x.shape), replace(lazy, sources=lazy.sources | node.sources))

    def _scatter(self, node: Node, op: ops.Scatter) -> None:
        data, updates, *indices = node.inputs
        whole = self.allocate(node)
        self._write(whole, replace(self._lazy[data], sources=self._lazy[data].sources | node.sources))
        if updates.size == 0:
            return
        address = folds.at_coordinates(
            kernels.index(whole.address), self._picked(node, op, indices, updates.rank), updates.rank
        )
        picks, update = range(op.axis, op.axis + indices[0].rank - op.batch_rank), self._unless(updates, has_fold)
        sources = node.sources.union(*(self._lazy[each].sources for each in node.inputs[1:]))
        self.kernels.append(ordered.scatter_kernel(op, whole.buffer, updates.shape, picks, address, update, sources))

    def _host(self, node: Node, op: ops.Host) -> None:
        operands, target = tuple(map(self._whole, node.inputs)), self.allocate(node)
        self.kernels.append(
            HostKernel(
                target,
                kernels.load(target),
                node.sources,
                name=op.name,
                operands=operands,
                attributes=tuple(op.attributes.items()),
                counter=Counter() if is_random(op) else None,
            )
        )

    def _attention(self, node: Node, op: ops.Attention) -> None:
        queries, keys, values = map(self._rows, node.inputs[:3])
        first, stop, sink, *operands = (self._unless(each, has_fold) for each in node.inputs[3:])
        score = scalar.substitute(op.score, [kernels.product_leaf(node.dtype), *operands])
        sources = node.sources.union(*(self._lazy[each].sources for each in node.inputs[3:]))
        self.kernels.append(
            AttentionKernel(
                self.allocate(node),
                score,
                sources,
                queries=queries,
                keys=keys,
                values=values,
                first=first,
                stop=stop,
                sink=sink,
                drops_nan=op.drops_nan,
            )
        )

    # Operands

    def may_grow(self, node: Node) -> bool:
        return kernels.may_grow(self._lazy[node].expr)

    def layers(self, node: Node) -> int:
        return len(self._lazy[node].sources)

    def _unless(self, node: Node, must_store: Callable[[Expr], bool]) -> Expr:
        if must_store(self._lazy[node].expr):
            self.view(node)
        return self._lazy[node].expr

    def _cheap(self, node: Node) -> Expr:
        """Return a node's expression for a reader that takes each element many times. A costly one is stored."""
        return self._unless(node, lambda expr: has_fold(expr) or kernels.count_parts(expr) > _CHEAP_PARTS)

    def _in_rows(self, node: Node) -> Expr:
        """Do as `_cheap` does, for a reader that takes each row many times. A transposed tensor is stored too."""
        view = as_view(self._cheap(node), node.shape)
        if view and view.address.strides[-1] not in (0, 1) and dims.bounds(node.shape[-1])[1] >= _LONG_ROW:
            self.store(node)
        return self._lazy[node].expr

    def _padded(self, node: Node, op: ops.Conv) -> tuple[ops.Conv, Node]:
        """Return a convolution whose taps all lie inside its input, and that input. The first may have been empty."""
        x, window = node.inputs[0], op.window
        if not any(window.may_overhang(axis, length) for axis, length in enumerate(x.shape[1:-1])):
            return op, x
        ends = zip(window.before, x.shape[1:-1], strict=True)
        after = (dims.maximum(window.reach(axis) - before - length, 0) for axis, (before, length) in enumerate(ends))
        zero, pad = ops.Const(np.asarray(op.zero_point, x.dtype)), ops.Pad((0, *window.before, 0), (0, *after, 0))
        self.add(fill := Node(zero, (), zero.infer()))
        self.add(padded := Node(pad, (x, fill), pad.infer(x.type), node.sources))
        return replace(op, window=replace(window, before=(0,) * len(window.size))), padded

    def _operand(self, node: Node, shape: Shape) -> Expr:
        """Return a node's expression as an operand that is broadcast to this shape.

        Kernels compute once for each row whatever is the same along it, such as a softmax's sum.
        """
        if all(old != 1 or new == 1 for old, new in zip(node.shape[:-1], shape[:-1], strict=True)):
            return self._lazy[node].expr
        return self._cheap(node)

    # Expressions

    def _expression(self, node: Node) -> Expr:
        x = node.inputs[0] if node.inputs else node
        match op := node.op:
            case ops.Const(array):
                if array.size == 1 and is_arithmetic(array.dtype):
                    return scalar.literal(array, array.dtype)
                return kernels.load(View(kernels.constant_buffer(array), node.shape, row_major(node.shape)))
            case ops.Iota():
                return kernels.index(row_major(node.shape))
            case ops.DimValue(values):
                element, position = size_value(values[0], node.rank), kernels.index(row_major(node.shape))
                for i, value in enumerate(values[1:], 1):
                    element = scalar.select(functions.equal(position, i), size_value(value, node.rank), element)
                return scalar.cast(element, node.dtype)
            case ops.Map(expr):
                return scalar.substitute(expr, [self._operand(each, node.shape) for each in node.inputs])
            case ops.Broadcast(shape):
                return self._broadcast(x, shape)
            case ops.Transpose(order):
                return kernels.map_indices(self._unless(x, has_fold), lambda a: a.transposed(order))
            case ops.Slice(starts, steps, shape):
                return kernels.map_indices(self._unless(x, has_fold), lambda a: a.sliced(starts, steps, shape))
            case ops.Reshape(shape):
                return self._reshaped(x, shape)
            case ops.Gather():
                repeats_rows = op.axis + len(node.inputs) <= x.rank and typical(node.size) >= _MANY_READS * typical(
                    x.size
                )
                data = self._in_rows(x) if repeats_rows else self._cheap(x)
                return folds.at_coordinates(data, self._picked(node, op, node.inputs[1:], node.rank), node.rank)
            case ops.Reduce(kind, axes):
                return folds.fold_axes(
                    kind, self._unless(x, lambda expr: not folds.can_fold(expr, axes)), x.shape, axes
                )
            case ops.Pool():
                repeats_rows = math.prod(op.window.size) >= _MANY_READS * math.prod(op.window.strides)
                return folds.fold_window(op, self._in_rows(x) if repeats_rows else self._cheap(x), x.shape)
            case ops.MatMul():
                return self._summed_products(node, op)
            case ops.Conv():
                (op, x), weights = self._padded(node, op) if has_template(node) else (op, x), node.inputs[1]
                operands = self._in_rows(x), x.shape, self._in_rows(weights), weights.shape
                return folds.fold_convolution(op, *operands, node.dtype)
        raise AssertionError(f"{node} has no expression")

    def _broadcast(self, x: Node, shape: Shape) -> Expr:
        """Broadcast by strides. Along a dynamic axis the stride is 0 or not, as each run's size has it."""
        steps = tuple(
            1 if old in (1, new) else dims.clamp(old - 1, 0, 1) for old, new in zip(x.shape, shape, strict=True)
        )
        expr = self._operand(x, shape)
        if set(steps) <= {1}:
            return expr
        return kernels.map_indices(self._unless(x, has_fold), lambda a: a.sliced((0,) * x.rank, steps, shape))

    def _reshaped(self, x: Node, shape: Shape) -> Expr:
        keeps_rows = x.shape[-1:] in ((), (1,), shape[-1:])  # else a fold that a row shares would be repeated
        expr = kernels.reshaped(self._unless(x, lambda expr: has_fold(expr) and not keeps_rows), x.shape, shape)
        return expr or kernels.load(View(self.store(x).buffer, shape, row_major(shape)))

    def _picked(self, node: Node, op: ops.Gather | ops.Scatter, indices: Sequence[Node], rank: int) -> list[int | Expr]:
        """Return, for each point of a gather's result or of a scatter's updates, its coordinates in the data."""
        picks = indices[0].rank - op.batch_rank
        index_axes = [*range(op.batch_rank), *range(op.axis, op.axis + picks)]
        is_reused = dims.product(node.inputs[0].shape[op.batch_rank : op.axis]) != 1
        positions = []
        for each, size in zip(indices, node.inputs[0].shape[op.axis :], strict=False):
            value = folds.at_coordinates(self._unless(each, _is_computed if is_reused else has_fold), index_axes, rank)
            low, high = (
                integer_limits(each.dtype) if each.array is None else (int(each.array.min()), int(each.array.max()))
            )
            if low >= 0 and high < dims.bounds(size)[0]:
                positions.append(scalar.cast(value, INT64))
            else:
                check = IndexCheck(node.sources, size, each.dtype)
                positions.append(scalar.make("checked", INT64, [value, size_value(size, rank)], check))
        return [*range(op.axis), *positions, *range(op.axis + picks, rank)]

    def _summed_products(self, node: Node, op: ops.MatMul) -> Expr:
        """Write a matrix product as a fold, over a space with the summed axis added at the end."""
        a, b = node.inputs
        rank, batch = node.rank + 1, range(node.rank - 2)
        left = scalar.cast(folds.at_coordinates(self._cheap(a), [*batch, rank - 3, rank - 1], rank), node.dtype)
        right = scalar.cast(folds.at_coordinates(self._cheap(b), [*batch, rank - 1, rank - 2], rank), node.dtype)
        total = folds.fold_axes("add", (left - op.zero_point) * right, (*node.shape, a.shape[-1]), [rank - 1])
        return kernels.map_indices(total, lambda affine: replace(affine, strides=affine.strides[:-1]))


def _is_computed(expr: Expr) -> bool:
    """Tell whether an expression does more than convert what it loads or counts."""
    return any(part.args and part.op not in ("load", "cast") for part in scalar.walk(expr))


def _box(whole: View, starts: Sequence[Dim], shape: Shape) -> View:
    return View(whole.buffer, shape, whole.address.sliced(tuple(starts), (1,) * len(shape), shape))
