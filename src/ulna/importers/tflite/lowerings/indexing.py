"""Gathers and slices."""

from __future__ import annotations

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.options import GatherOptions, ReverseSequenceOptions, StridedSliceOptions
from ulna.ir import dims, scalar
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import FLOAT32, INT32, INT64, UINT8
from ulna.ir.types import quantization_arrays
from ulna.layers.builder import axis_of, constant, require_at_most
from ulna.layers.tensor import elementwise, indexing
from ulna.layers.tensor.movement import expand_dims, places, take_ranges, transpose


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
    """Lower SLICE. A length of -1 reaches to the end. Nothing is clamped."""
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


def reverse_sequence(op: Operation) -> Node:
    """Reverses the start of each sequence of a batch, as far as its own length."""
    x, lengths, options = op.input(0), elementwise.cast(op.indices(1), INT64), op.options(ReverseSequenceOptions)
    batch, time = axis_of(options.batch_dim, x.rank), axis_of(options.seq_dim, x.rank)
    if batch == time or lengths.rank != 1:
        raise ModelError("the batch and the sequence need an axis each, and the lengths must be a vector")
    order = [batch, time, *(axis for axis in range(x.rank) if axis not in (batch, time))]
    sources = elementwise.apply(
        lambda place, length: scalar.select(place < length, length - 1 - place, place),
        places(x.shape[time]),
        expand_dims(lengths, [1]),
    )
    return transpose(indexing.gather(transpose(x, order), sources, 1, 1), [order.index(axis) for axis in range(x.rank)])


LOWERINGS: dict[str, Lowering] = {
    "EMBEDDING_LOOKUP": embedding_lookup,
    "GATHER": gather,
    "GATHER_ND": gather_nd,
    "REVERSE_SEQUENCE": reverse_sequence,
    "REVERSE_V2": reverse_v2,
    "SLICE": slice_,
    "STRIDED_SLICE": strided_slice,
}
