"""Keeps the weights of matrix products packed, for a backend that can unpack them in registers.

They are those in blocks, those of 8 bits that meet float activations, floats that 16 bits hold exactly, and tables of
embeddings that a product also reads. Any other backend gets float32 weights.
"""

from __future__ import annotations

from collections.abc import Container, Hashable
from typing import NamedTuple

import numpy as np

from ulna.compiler.passes.rewriting import IsShared, rewrite
from ulna.ir import dims, ops, packing
from ulna.ir.graph import Graph, Node
from ulna.ir.reference import packed
from ulna.ir.reference.totals import PLAIN_PRODUCTS
from ulna.ir.scalar.dtypes import BYTES, FLOAT32, Array
from ulna.ir.types import quantization_arrays
from ulna.layers.builder import constant, crediting, emit
from ulna.layers.quantized import blockwise
from ulna.layers.tensor.movement import pad, reshape

_LEAST_NARROWED = 2**16
"""Fewer float weights than this stay in the cache, where narrowing them gains nothing."""

_DEEPEST_ROUNDED = PLAIN_PRODUCTS * packing.STRIDE
"""A product with rounded activations has one float32 total, which more terms would leave inaccurate."""


class _Packed(NamedTuple):
    layout: packing.Layout
    words: Node


def pack_weights(graph: Graph) -> Graph:
    return _with_packed(graph, ())


def pack_for_few_rows(graph: Graph) -> Graph:
    """Pack the weights in blocks, and any others that only ever meet a few rows."""
    tall = (node for node in graph.nodes if isinstance(node.op, ops.MatMul) and not _has_few_rows(node))
    matrices = (found[0] for node in tall if (found := _matrix_behind(node.inputs[1])))
    return _with_packed(graph, {_identity(each) for each in matrices if not isinstance(each.op, ops.Unpack)})


def _has_few_rows(product: Node) -> bool:
    return dims.bounds(dims.product(product.shape[:-1]))[1] <= packing.FEW_ROWS


def _with_packed(graph: Graph, left_plain: Container[Hashable]) -> Graph:
    packer = _Packer([node.inputs[0] for node in graph.nodes if _is_lookup(node)], left_plain)
    products = rewrite(graph, packer.product)
    return rewrite(products, packer.lookup) if packer.tables else products


def unpack_weights(graph: Graph) -> Graph:
    """Expand the weights in blocks that are left, and the rounding of their activations. Tables stay packed."""
    if not any(isinstance(node.op, ops.Unpack | ops.RoundBlocks) for node in graph.nodes):
        return graph

    def expand(node: Node, _: IsShared) -> Node | None:
        if isinstance(node.op, ops.Unpack):
            with np.errstate(all="ignore"):
                return constant(packed.unpack(node.op, *_arrays(node)))
        return (
            blockwise.rounded_in_blocks(node.inputs[0], node.op.block) if isinstance(node.op, ops.RoundBlocks) else None
        )

    return rewrite(rewrite(graph, _Packer([]).lookup), expand)


class _Packer:
    """Packs each matrix once, however many layers read it. A matrix is `[columns, depth]` here."""

    def __init__(self, tables: list[Node], left_plain: Container[Hashable] = ()) -> None:
        self.tables, self._left_plain = tables, left_plain
        self._tied: dict[Node, _Packed] = {}
        self._packed: dict[Hashable, _Packed | None] = {}

    def product(self, node: Node, _: IsShared) -> Node | None:
        if not (isinstance(node.op, ops.MatMul) and node.dtype == FLOAT32):
            return None
        a, b = node.inputs
        found = _matrix_behind(b)
        if found is None or _identity(found[0]) in self._left_plain or (weights := self._pack(*found)) is None:
            return None
        layout, sources = weights.layout, node.sources
        rounds = a.op == ops.RoundBlocks(layout.block) and layout.depth <= _DEEPEST_ROUNDED
        with crediting(sources):
            rows = reshape(a.inputs[0] if rounds else a, (dims.product(a.shape[:-1]), b.shape[-2]))
            rows = pad(rows, [0, 0], [0, layout.depth - b.shape[-2]])
            return reshape(emit(ops.PackedMatMul(layout, rounds), rows, weights.words), node.shape)

    def lookup(self, node: Node, _: IsShared) -> Node | None:
        if not _is_lookup(node):
            return None
        table, indices = node.inputs
        weights = self._tied.get(table) or (self._pack(table, False) if isinstance(table.op, ops.Unpack) else None)
        depth = table.shape[1]
        assert isinstance(depth, int)
        return weights and blockwise.gather_columns(*weights, indices, depth)

    def _pack(self, source: Node, is_transposed: bool) -> _Packed | None:
        key = _identity(source), is_transposed
        if key not in self._packed:
            tied = [table for table in self.tables if _are_equal(table, source, is_transposed)]
            found = _packed(source, is_transposed, is_tied=bool(tied))
            self._packed[key] = weights = found and _Packed(found[0], constant(found[1]))
            self._tied.update((table, weights) for table in tied if weights)
        return self._packed[key]


def _is_lookup(node: Node) -> bool:
    if not (node.op == ops.Gather(0) and len(node.inputs) == 2 and node.rank and node.dtype == FLOAT32):
        return False
    return node.inputs[0].rank == 2 and isinstance(node.inputs[0].op, ops.Const | ops.Unpack)


def _matrix_behind(b: Node) -> tuple[Node, bool] | None:
    """Find the constant that a right operand is made of, and whether its depth comes first."""
    shape, is_transposed = b.shape[-2:], True
    while not isinstance(b.op, ops.Const | ops.Unpack | ops.Dequantize):
        if isinstance(b.op, ops.Transpose) and b.op.order[-2:] == (b.rank - 1, b.rank - 2):
            shape, is_transposed = shape[::-1], not is_transposed
        elif not isinstance(b.op, ops.Reshape):
            return None
        b = b.inputs[0]
        if b.shape[-2:] != shape:
            return None
    is_constant = all(each.array is not None for each in b.inputs)
    return (b, is_transposed) if is_constant and b.size == dims.product(shape) != 0 else None


def _packed(source: Node, is_transposed: bool, *, is_tied: bool) -> tuple[packing.Layout, Array] | None:
    if isinstance(source.op, ops.Const):
        weights = _as_matrix(source.op.array, is_transposed)
        floats = packing.narrowest_floats(weights) if weights.size >= _LEAST_NARROWED else None
        return packing.pack_floats(weights, floats) if floats and (is_tied or floats != FLOAT32) else None
    if isinstance(source.op, ops.Dequantize):
        (integers,), quantization = _arrays(source), source.op.quantization
        if integers.dtype not in BYTES or quantization.axis not in (None, source.rank - 2 + is_transposed):
            return None
        scales, zero_points = (each.reshape(-1, 1) for each in quantization_arrays(quantization, source.rank))
        integers = _as_matrix(integers, is_transposed)
        by_column = blockwise.from_integers(integers, integers.shape[1], scales, zero_points)
        return _packed(by_column, False, is_tied=is_tied) if by_column else None
    assert isinstance(source.op, ops.Unpack)
    codes, scales, zero_points = _arrays(source)
    # Padding must come to zeros, and a block must fill whole words.
    is_finite = np.isfinite(scales).all() and np.isfinite(zero_points).all()
    if is_transposed or not is_finite or codes.shape[-1] * 8 // source.op.bits % packing.STRIDE:
        return None
    return packing.pack_codes(codes, source.op.bits, scales, zero_points)


def _as_matrix(array: Array, is_transposed: bool) -> Array:
    matrix = array.reshape(array.shape[-2:])
    return matrix.T if is_transposed else matrix


def _arrays(node: Node) -> list[Array]:
    return [each.array for each in node.inputs or [node] if each.array is not None]


def _identity(source: Node) -> Hashable:
    """Make a key that views of one matrix share, such as those that the steps of an unrolled layer read."""
    views = ((each.ctypes.data, each.shape[-3:], each.strides[-3:]) for each in _arrays(source))
    return None if isinstance(source.op, ops.Const) else source.op, *views


def _are_equal(table: Node, source: Node, is_transposed: bool) -> bool:
    """Tell whether a table of embeddings has a row for each of a matrix's columns, with the same weights."""
    if isinstance(table.op, ops.Const) and isinstance(source.op, ops.Const):
        pairs = [(table.op.array, _as_matrix(source.op.array, is_transposed))]
    elif isinstance(table.op, ops.Unpack) and table.op == source.op and not is_transposed:
        pairs = list(zip(_arrays(table), _arrays(source), strict=True))
    else:
        return False
    return all(a.shape == b.shape and np.array_equal(a[0], b[0]) and np.array_equal(a, b) for a, b in pairs)
