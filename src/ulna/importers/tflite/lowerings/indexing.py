"""Gathers and slices."""

from __future__ import annotations

from ulna import dims, scalar
from ulna.errors import UnsupportedError
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.options import GatherOptions, StridedSliceOptions
from ulna.ir.graph import Node
from ulna.ir.types import quantization_arrays
from ulna.layers import elementwise, indexing
from ulna.layers.builder import constant, require_at_most
from ulna.layers.movement import take_ranges
from ulna.scalar.dtypes import FLOAT32, INT32, UINT8


def gather(op: Operation) -> Node:
    options = op.options(GatherOptions)
    return indexing.gather(op.input(0), op.stored(1), options.axis, options.batch_dims)


def gather_nd(op: Operation) -> Node:
    return indexing.gather_nd(op.input(0), op.stored(1))


def embedding_lookup(op: Operation) -> Node:
    rows, table, quantization = op.indices(0), op.stored(1), op.quantization(1)
    if quantization is not None and table.dtype == UINT8 and op.output_dtype != UINT8:
        # Early converters put signed numbers in such tables, and LiteRT still reads them so.
        raise UnsupportedError("a table of uint8 is supported only if the result is uint8 too")
    reals = op.input(1)
    if quantization is None or quantization.axis != 0:
        return indexing.gather(reals, rows)
    # With a scale for each row, only the rows that are picked become floats, so the table stays small.
    parts = table, *map(constant, quantization_arrays(quantization, table.rank))
    return elementwise.apply(
        lambda x, scale, zero_point: scalar.cast(scalar.cast(x, INT32) - zero_point, FLOAT32) * scale,
        *(indexing.gather(part, rows) for part in parts),
    )


def reverse_v2(op: Operation) -> Node:
    return indexing.slice_axes(op.input(0), [(axis, indexing.Range(step=-1)) for axis in op.axes(1)])


def slice_(op: Operation) -> Node:
    """A length of -1 reaches to the end. Nothing is clamped."""
    x = op.input(0)
    starts, lengths = op.sizes(1, count=x.rank), op.sizes(2, count=x.rank)
    counts = []
    for size, start, length in zip(x.shape, starts, lengths, strict=True):
        require_at_most(0, start, "the start of a slice must be at least {}, not {}")
        require_at_most(-1, length, "the length of a slice must be at least {}, not {}")
        require_at_most(start + dims.maximum(length, 0), size, "a slice ends at {} on an axis of size {}")
        counts.append(dims.if_negative(length, size - start, length))
    return take_ranges(x, starts, [1] * x.rank, counts)


def strided_slice(op: Operation) -> Node:
    options = op.options(StridedSliceOptions)
    masks = indexing.SliceMasks(
        options.begin_mask, options.end_mask, options.ellipsis_mask, options.new_axis_mask, options.shrink_axis_mask
    )
    return indexing.strided_slice(op.input(0), op.sizes(1), op.sizes(2), op.sizes(3), masks, is_offset=options.offset)


LOWERINGS: dict[str, Lowering] = {
    "EMBEDDING_LOOKUP": embedding_lookup,
    "GATHER": gather,
    "GATHER_ND": gather_nd,
    "REVERSE_V2": reverse_v2,
    "SLICE": slice_,
    "STRIDED_SLICE": strided_slice,
}
