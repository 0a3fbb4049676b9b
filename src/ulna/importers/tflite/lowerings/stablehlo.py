"""The StableHLO operators that LiteRT runs. Converters from JAX and PyTorch keep them where no builtin will do."""

from __future__ import annotations

from collections.abc import Sequence

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.stablehlo_options import (
    ReduceWindowOptions,
    StablehloGatherOptions,
    StablehloPadOptions,
    StablehloReduceWindowOptions,
    StablehloScatterOptions,
)
from ulna.ir import ops, scalar
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import BOOL, UINT8
from ulna.layers.builder import input_port, integers_in
from ulna.layers.nn import windows
from ulna.layers.tensor import elementwise, movement, padding, slabs
from ulna.layers.tensor.movement import expand_dims, move_axis, squeeze, transpose

_ON_NUMBERS: dict[str, ops.Reduction] = {"add": "add", "mul": "mul", "min": "min", "max": "max"}
_ON_BOOLEANS: dict[str, ops.Reduction] = {"and": "min", "or": "max", "min": "min", "max": "max"}
"""The reduction that each scalar operation amounts to."""


def _binary(operation: str, on_booleans: str | None = None) -> Lowering:
    def lower(op: Operation) -> Node:
        x, y = op.input(0), op.input(1)
        return elementwise.call(on_booleans if on_booleans and x.dtype == BOOL else operation, x, y)

    return lower


def pad(op: Operation) -> Node:
    options, fill = op.options(StablehloPadOptions), op.scalar(1)
    spaced = padding.pad_between(op.input(0), options.interior_padding, fill)
    return movement.pad(spaced, options.edge_padding_low, options.edge_padding_high, fill)


# Gathers and scatters. Both name the axes that run within a slab; the others of that tensor count the slabs.


def gather(op: Operation) -> Node:
    x, options = op.input(0), op.options(StablehloGatherOptions)
    starts = _starts(op.indices(1), options.index_vector_dim)
    picked = slabs.gather_slabs(x, starts, options.start_index_map, options.slice_sizes)
    collapsed = _checked_axes(options.collapsed_slice_dims, x.rank)
    picked = squeeze(picked, [starts.rank - 1 + axis for axis in collapsed])
    order = _counting_axes_first(options.offset_dims, picked.rank, x.rank - len(collapsed))
    return transpose(picked, [order.index(axis) for axis in range(picked.rank)])


def scatter(op: Operation) -> Node:
    if op.has_input(3):
        raise UnsupportedError("a scatter into several tensors at once is not supported")
    x, updates, options = op.input(0), op.input(2), op.options(StablehloScatterOptions)
    starts, inserted = _starts(op.indices(1), options.index_vector_dim), options.inserted_window_dims
    order = _counting_axes_first(options.update_window_dims, updates.rank, x.rank - len(inserted))
    updates = expand_dims(transpose(updates, order), [axis - x.rank for axis in _checked_axes(inserted, x.rank)])
    kind = _combination(op, options.update_computation_subgraph_index)
    return slabs.scatter_slabs(x, starts, options.scatter_dims_to_operand_dims, updates, kind)


def _starts(indices: Node, vector_axis: int) -> Node:
    """Return the indices with each start's coordinates on the last axis."""
    return expand_dims(indices, [-1]) if vector_axis == indices.rank else move_axis(indices, vector_axis, -1)


def _checked_axes(axes: Sequence[int], rank: int) -> Sequence[int]:
    if list(axes) != [axis for axis in range(rank) if axis in axes]:
        raise ModelError(f"{list(axes)} are not ascending axes of a tensor of rank {rank}")
    return axes


def _counting_axes_first(slab_axes: Sequence[int], rank: int, slab_rank: int) -> list[int]:
    if len(slab_axes) != slab_rank:
        raise ModelError(f"a slice keeps {slab_rank} axes, but {len(slab_axes)} are named")
    return [*(axis for axis in range(rank) if axis not in slab_axes), *_checked_axes(slab_axes, rank)]


def _combination(op: Operation, subgraph: int) -> ops.Reduction | None:
    """What a subgraph does with an old element and a new one, found by lowering it. None if it takes the new one."""
    old, new = (input_port(name, op.stored(0).dtype, ()).node for name in ("old", "new"))
    match op.context.call(subgraph, [old, new]):
        case [result] if result is new:
            return None
        case [Node(op=ops.Map(expr), inputs=inputs)] if set(inputs) == {old, new}:
            elements = scalar.operand(0, old.dtype), scalar.operand(1, old.dtype)
            for operation, kind in (_ON_BOOLEANS if old.dtype == BOOL else _ON_NUMBERS).items():
                if expr is scalar.call(operation, *elements):
                    return kind
    raise UnsupportedError("the subgraph must give the sum, product, minimum or maximum of two elements, or the second")


# Windows


def stablehlo_reduce_window(op: Operation) -> Node:
    if op.has_input(2):
        raise UnsupportedError("a reduction of several tensors at once is not supported")
    x, start, options = op.input(0), op.scalar(1), op.options(StablehloReduceWindowOptions)
    kind = _combination(op, options.body_subgraph_index)
    if kind is None:
        raise UnsupportedError("a reduction that keeps only its last element is not supported")
    margins = options.padding or (0,) * 2 * x.rank
    x = padding.pad_between(x, [step - 1 for step in options.base_dilations or (1,) * x.rank], start)
    x = movement.pad(x, margins[0::2], margins[1::2], start)
    return _reduced(kind, x, start, options.window_dimensions, options.window_strides, options.window_dilations)


_FUNCTIONS: dict[str, ops.Reduction] = {
    "ADD": "add",
    "MUL": "mul",
    "MINIMUM": "min",
    "MAXIMUM": "max",
    "ALL": "min",
    "ANY": "max",
}


def reduce_window(op: Operation) -> Node:
    """Lower the builtin REDUCE_WINDOW, whose window's size, strides and dilations are inputs."""
    function = op.options(ReduceWindowOptions).reduce_function
    if function not in _FUNCTIONS:
        raise ModelError("the options name no function to reduce with")
    window = (integers_in(op.stored(position), "a window's size, strides and dilations") for position in (2, 3, 4))
    return _reduced(_FUNCTIONS[function], op.input(0), op.scalar(1), *window)


def _reduced(
    kind: ops.Reduction, x: Node, start: Node, size: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Node:
    """Reduce over a window that slides along every axis."""
    picture = expand_dims(elementwise.cast(x, UINT8) if x.dtype == BOOL else x, [0, -1])
    pooled = windows.pool(kind, picture, windows.window_over(picture, size, strides, dilations))
    return elementwise.call(kind, elementwise.cast(squeeze(pooled, [0, -1]), x.dtype), start)


LOWERINGS: dict[str, Lowering] = {
    "REDUCE_WINDOW": reduce_window,
    "STABLEHLO_ADD": _binary("add", on_booleans="or"),
    "STABLEHLO_AND": _binary("and"),
    "STABLEHLO_GATHER": gather,
    "STABLEHLO_MAXIMUM": _binary("max"),
    "STABLEHLO_MINIMUM": _binary("min"),
    "STABLEHLO_MULTIPLY": _binary("mul", on_booleans="and"),
    "STABLEHLO_PAD": pad,
    "STABLEHLO_REDUCE_WINDOW": stablehlo_reduce_window,
    "STABLEHLO_SCATTER": scatter,
    "STABLEHLO_SHIFT_LEFT": _binary("shl"),
}
