"""Transposed convolution, as one ordinary convolution.

Along an axis, input `i` and tap `t` add to position `i * stride + t * dilation`. Call `stride` neighbouring positions
a cell, and a place within a cell a phase. Each tap then feeds one phase, of the cell that lies a fixed lag after the
input. So a convolution over the lags, with a set of outputs for each phase, computes a cell at a time, and the zeros
that the textbook puts between the inputs are never multiplied.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ulna import dims, limits
from ulna.dims import Dim
from ulna.errors import ModelError, UnsupportedError
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.ir.types import Quantization, quantization_arrays, quantization_of
from ulna.layers.builder import constant, emit, require_at_most, require_equal
from ulna.layers.indexing import gather
from ulna.layers.linear import conv
from ulna.layers.movement import concat, reshape, take_ranges, transpose
from ulna.scalar.dtypes import Array

_MOST_WEIGHTS = 2**28
"""Strides and dilations enlarge the weights, so a few bytes of a file could otherwise ask for all the memory."""

_MOST_TAPS = 2**16
"""Weights that a run supplies can have any shape in a small file."""


def conv_transpose(
    x: Node,
    weights: Node,
    bias: Node | None,
    strides: Sequence[int],
    dilations: Sequence[int],
    before: Sequence[Dim],
    output: Sequence[Dim],
    groups: int = 1,
) -> Node:
    """Scatters `[batch, spatial..., channels]` through `[window..., channels / groups, outputs]`.

    The result has the spatial shape `output`, and starts at position `before`, which may be negative. A position that
    no input reaches holds the bias.
    """
    rank = x.rank - 2
    if rank < 1 or not weights.rank - 2 == len(strides) == len(dilations) == len(before) == len(output) == rank:
        raise ModelError(f"weights {weights.type} with their strides, dilations and padding do not suit {x.type}")
    shape = [dim for dim in weights.shape if isinstance(dim, int)]
    if len(shape) < weights.rank:
        raise UnsupportedError("the weights of a convolution must have a constant shape")
    *size, depth, outputs = shape
    if min(*shape, *strides, *dilations) < 1:
        raise ModelError("a window's size, strides and dilations must be positive")
    if groups < 1 or outputs % groups:
        raise ModelError(f"{outputs} outputs do not fall into {groups} groups")
    for length in output:
        require_at_most(0, length, "an output size must be at least {}, not {}")

    if max(size) > _MOST_TAPS:
        raise UnsupportedError(f"a transposed convolution may have {_MOST_TAPS} taps on an axis, not {max(size)}")
    window, starts = _window_over_cells(size, strides, dilations, before, output)
    spread_count = math.prod((*window.size, *strides, depth, outputs))
    if spread_count > _MOST_WEIGHTS:
        raise UnsupportedError(f"strides {list(strides)} are too long for a transposed convolution of this size")
    limits.require_bytes(spread_count * weights.dtype.itemsize)
    taps = _taps_by_phase(size, strides, dilations, window)
    weights = _spread(weights, taps, math.prod(size), groups, (*window.size, depth))
    if bias is not None:
        require_equal(bias.size, outputs, "a bias of {} elements does not suit {} outputs")
        bias = _spread(reshape(bias, [outputs]), np.zeros_like(taps[:1]), 1, groups, ())
    cells = conv(x, weights, bias, window, groups)

    batch = x.shape[0]
    cells = reshape(cells, (batch, *window.output, groups, *strides, outputs // groups))
    interleaved = itertools.chain.from_iterable((1 + axis, rank + 2 + axis) for axis in range(rank))
    lengths = [count * stride for count, stride in zip(window.output, strides, strict=True)]
    whole = reshape(transpose(cells, [0, *interleaved, rank + 1, -1]), (batch, *lengths, outputs))
    return take_ranges(whole, [0, *starts, 0], [1] * x.rank, (batch, *output, outputs))


def _window_over_cells(
    size: Sequence[int], strides: Sequence[int], dilations: Sequence[int], before: Sequence[Dim], output: Sequence[Dim]
) -> tuple[ops.Window, list[Dim]]:
    """Also gives the position, among the cells that the window computes, at which the result starts."""
    axes = []
    for taps, stride, dilation, front, length in zip(size, strides, dilations, before, output, strict=True):
        longest_lag = (taps - 1) * dilation // stride
        spacing = math.gcd(*(tap * dilation // stride for tap in range(taps))) or 1
        first = dims.minimum(front // stride, longest_lag)  # a window's padding cannot be negative
        count = dims.ceil_div(front + length, stride) - first
        axes.append((longest_lag // spacing + 1, spacing, longest_lag - first, count, front - first * stride))
    lags, spacings, padding, counts, starts = zip(*axes, strict=True)
    return ops.Window(lags, (1,) * len(size), spacings, padding, counts), list(starts)


def _taps_by_phase(size: Sequence[int], strides: Sequence[int], dilations: Sequence[int], window: ops.Window) -> Array:
    """`[taps of the window, phases]`: the flat number of the original tap, or one past the last where there is none."""
    table = np.full((*window.size, *strides), math.prod(size))
    taps = np.indices(size).reshape(len(size), -1).T
    lags, phases = np.divmod(taps * dilations, strides)
    places = np.subtract(window.size, 1) - lags // window.dilations
    table[(*places.T, *phases.T)] = np.arange(len(taps))
    return table.reshape(-1, math.prod(strides))


def _spread(x: Node, taps: Array, tap_count: int, groups: int, leading: dims.Shape) -> Node:
    """Turns `[taps..., depth, outputs]` into `[leading..., groups * phases * outputs of a group]`.

    Quantized operands are rearranged as integers, with their scales, so that the convolution stays an integer one.
    """
    x, quantization = _stored(x)
    outputs, phases = x.shape[-1], taps.shape[1]
    assert isinstance(outputs, int) and isinstance(x.size, int)
    scales, zeros = (np.ones(1), np.zeros(1)) if quantization is None else quantization_arrays(quantization, x.rank)
    tap_shape = (x.size // (tap_count * outputs), groups, outputs // groups)
    blank = np.broadcast_to(zeros.ravel(), (tap_shape[0], outputs)).reshape(1, *tap_shape)
    table = concat([reshape(x, (tap_count, *tap_shape)), constant(blank, x.dtype)], 0)
    # Folding would leave a large constant that grows to be computed by each run.
    picked = gather(table, constant(taps)) if table.array is None else constant(table.array[taps])
    result = reshape(transpose(picked, [0, 2, 3, 1, 4]), (*leading, phases * outputs))
    if quantization is None:
        return result
    if quantization.axis is not None:
        by_group = (np.broadcast_to(each.ravel(), outputs).reshape(groups, -1) for each in (scales, zeros))
        scales, zeros = (np.tile(each, phases).ravel() for each in by_group)
        quantization = quantization_of(scales, zeros, result.rank - 1)
    return emit(ops.Dequantize(quantization), result)


def _stored(x: Node) -> tuple[Node, Quantization | None]:
    """The integers behind a dequantized tensor whose scales follow its last axis, if any; otherwise `x` itself."""
    source, order = (x.inputs[0], x.op.order) if isinstance(x.op, ops.Transpose) else (x, tuple(range(x.rank)))
    if isinstance(source.op, ops.Dequantize) and source.op.quantization.axis in (None, order[-1]):
        return transpose(source.inputs[0], order), source.op.quantization
    return x, None
