"""Transposed convolution, as ordinary convolutions.

Along an axis, input `i` and tap `t` add to position `i * stride + t * dilation`. Call `stride` neighbouring positions
a cell, and a place within a cell a phase. Each tap then feeds one phase, of the cell that lies a fixed lag after the
input. So a convolution over the lags, with a set of outputs for each phase, computes a cell at a time, and the zeros
that the textbook puts between the inputs are never multiplied.

Zero times an infinity is NaN, so no float may meet a zero that the model does not have. Phases with different lags
therefore get a convolution each, rather than zero weights. A convolution also pads its input with zeros, so weights
that may not be finite are instead multiplied by every pixel, and each position then adds up the products that reach it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ulna import limits
from ulna.errors import ModelError, UnsupportedError
from ulna.ir import dims, ops, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar import functions
from ulna.ir.scalar.dtypes import Array, is_float
from ulna.ir.types import Quantization, quantization_arrays, quantization_of
from ulna.layers.builder import constant, emit, require_at_most, require_equal, size_scalar
from ulna.layers.nn.linear import conv
from ulna.layers.nn.patches import flat_index
from ulna.layers.tensor.elementwise import add, apply, call, cast, widened
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import broadcast_to, concat, pad, places, reshape, take_ranges, transpose
from ulna.layers.tensor.reduction import reduce

_MOST_WEIGHTS = 2**28
"""Strides and dilations enlarge the weights, so a few bytes of a file could otherwise ask for all the memory."""

_MOST_TAPS = 2**16
"""Weights that a run supplies can have any shape in a small file."""

_MOST_CONVOLUTIONS = 32
"""Without dilation there are at most two for each axis. With it there could be one for each tap."""

_FEW_OUTPUTS = 4
"""So few leave most of a vector idle, and it pays to keep a cell's phases together. Fitted to AVX2."""


class _Run(NamedTuple):
    """Neighbouring phases of one axis, which one convolution computes. With no `lags`, they hold only the bias."""

    phases: range
    lags: range


class _Axis(NamedTuple):
    taps: int
    stride: int
    dilation: int
    before: Dim
    length: Dim

    def all_phases(self) -> _Run:
        """Makes one run of the whole cell, in which some phases may need zero weights."""
        lags = [tap * self.dilation // self.stride for tap in range(self.taps)]
        return _Run(range(self.stride), range(0, lags[-1] + 1, math.gcd(*lags) or 1))

    def disjoint_runs(self) -> list[_Run]:
        """Cuts a cell into runs, side by side, in which every phase has a tap at every lag."""
        common = math.gcd(self.stride, self.dilation)
        period, spacing = self.stride // common, self.dilation // common
        lags_at = {}
        for tap in range(min(self.taps, period)):
            lag, phase = divmod(tap * self.dilation, self.stride)
            lags_at[phase] = range(lag, lag + len(range(tap, self.taps, period)) * spacing, spacing)
        edges = {0, self.stride, *lags_at, *(phase + 1 for phase in lags_at)}
        edges -= {phase for phase, lags in lags_at.items() if lags == lags_at.get(phase - 1)}
        return [_Run(range(a, b), lags_at.get(a, range(0))) for a, b in itertools.pairwise(sorted(edges))]

    def overlapping_runs(self) -> list[_Run]:
        """Makes a run of the lags that all phases have, and one of the taps left over, whose sums add to the first."""
        lags, rest = divmod(self.taps, self.stride)
        if self.dilation > 1 or not lags or not rest:
            return self.disjoint_runs()
        return [_Run(range(self.stride), range(lags)), _Run(range(rest), range(lags, lags + 1))]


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
    if x.dtype != weights.dtype:
        raise ModelError(f"{x.dtype} cannot be multiplied by {weights.dtype}")
    if bias is not None:
        require_equal(bias.size, outputs, "a bias of {} elements does not suit {} outputs")
        bias = reshape(bias, [outputs])
    axes = list(map(_Axis, size, strides, dilations, before, output))
    spread_count = math.prod((*(len(axis.all_phases().lags) for axis in axes), *strides, depth, outputs))
    if spread_count > _MOST_WEIGHTS:
        raise UnsupportedError(f"strides {list(strides)} are too long for a transposed convolution of this size")
    limits.require_bytes(spread_count * weights.dtype.itemsize)

    if _is_finite(x):
        runs = [[axis.all_phases()] for axis in axes]
    else:
        runs = list(
            map(_Axis.overlapping_runs if outputs <= _FEW_OUTPUTS and groups == 1 else _Axis.disjoint_runs, axes)
        )
    is_harmless = _is_finite(weights) or not any(map(_meets_padding, axes, x.shape[1:]))
    operands = widened(x), widened(weights), bias and widened(bias)
    if is_harmless and math.prod(map(len, runs)) <= _MOST_CONVOLUTIONS:
        return cast(_by_cells(*operands, axes, runs, groups), x.dtype)
    return cast(_by_products(*operands, axes, groups), x.dtype)


def _is_finite(x: Node) -> bool:
    """Tells whether a tensor is known to hold no infinity or NaN."""
    while isinstance(x.op, ops.Transpose | ops.Reshape | ops.Slice):
        x = x.inputs[0]
    if not is_float(x.dtype) or isinstance(x.op, ops.Dequantize):
        return True
    return x.array is not None and bool(np.isfinite(x.array).all())


def _meets_padding(axis: _Axis, count: Dim) -> bool:
    """Tells whether the window of some cell may reach outside `count` inputs."""
    margins = axis.before, count * axis.stride - axis.before - axis.length
    return len(axis.all_phases().lags) > 1 or any(dims.bounds(each)[0] < 0 for each in margins)


def _by_cells(
    x: Node, weights: Node, bias: Node | None, axes: Sequence[_Axis], runs: Sequence[Sequence[_Run]], groups: int
) -> Node:
    """Convolves once for each combination of the axes' runs, and interleaves the phases."""
    batch, outputs, rank = x.shape[0], weights.shape[-1], len(axes)
    # A window's padding cannot be negative.
    firsts = [
        dims.minimum(axis.before // axis.stride, min(run.lags[-1] for run in each if run.lags))
        for axis, each in zip(axes, runs, strict=True)
    ]
    counts = [dims.ceil_div(axis.before + axis.length, axis.stride) - at for axis, at in zip(axes, firsts, strict=True)]

    def convolved(chosen: Sequence[_Run]) -> Node:
        is_added = any(run.phases.start == 0 and run is not each[0] for run, each in zip(chosen, runs, strict=True))
        own_bias = None if is_added else bias
        phases = [len(run.phases) for run in chosen]
        shape = (batch, *itertools.chain.from_iterable(zip(counts, phases, strict=True)), outputs)
        if not all(run.lags for run in chosen):
            return broadcast_to(own_bias or constant(0, x.dtype), shape)
        size, spacings = zip(*((len(run.lags), run.lags.step) for run in chosen), strict=True)
        padding = tuple(run.lags[-1] - first for run, first in zip(chosen, firsts, strict=True))
        window, taps = ops.Window(size, (1,) * rank, spacings, padding, tuple(counts)), _taps_by_phase(axes, chosen)
        spread = _spread(weights, taps, math.prod(axis.taps for axis in axes), groups, (*size, weights.shape[-2]))
        cells = conv(x, spread, own_bias and _spread(own_bias, np.zeros_like(taps[:1]), 1, groups, ()), window, groups)
        cells = reshape(cells, (batch, *counts, groups, *phases, outputs // groups))
        interleaved = itertools.chain.from_iterable((1 + axis, rank + 2 + axis) for axis in range(rank))
        return reshape(transpose(cells, [0, *interleaved, rank + 1, -1]), shape)

    whole = reshape(
        _joined(convolved, axes, runs),
        (batch, *(n * axis.stride for n, axis in zip(counts, axes, strict=True)), outputs),
    )
    starts = [axis.before - first * axis.stride for axis, first in zip(axes, firsts, strict=True)]
    return take_ranges(whole, [0, *starts, 0], [1] * x.rank, (batch, *(axis.length for axis in axes), outputs))


def _joined(
    convolved: Callable[[Sequence[_Run]], Node], axes: Sequence[_Axis], runs: Sequence[Sequence[_Run]], *chosen: _Run
) -> Node:
    """Gives `[batch, cells, phases, cells, phases..., outputs]`, for these runs of the first axes."""
    if len(chosen) == len(axes):
        return convolved(chosen)
    own = runs[len(chosen)]
    parts = [_joined(convolved, axes, runs, *chosen, run) for run in own]
    if sum(len(run.phases) for run in own) == axes[len(chosen)].stride:
        return concat(parts, 2 * len(chosen) + 2)
    whole, rest = parts
    return add(whole, pad(rest, [0] * rest.rank, [a - b for a, b in zip(whole.shape, rest.shape, strict=True)]))


def _taps_by_phase(axes: Sequence[_Axis], runs: Sequence[_Run]) -> Array:
    """Numbers the original tap at each of `[lags, phases]`, with one past the last where there is none."""
    number, is_real = np.zeros((1, 1), int), np.ones((1, 1), bool)
    for axis, run in zip(axes, runs, strict=True):
        positions = np.add.outer(np.multiply(run.lags[::-1], axis.stride), run.phases)
        tap, rest = np.divmod(positions, axis.dilation)
        number = np.kron(number * axis.taps, np.ones_like(tap)) + np.tile(tap, number.shape)
        is_real = np.kron(is_real, (rest == 0) & (tap < axis.taps))
    return np.where(is_real, number, math.prod(axis.taps for axis in axes))


def _by_products(x: Node, weights: Node, bias: Node | None, axes: Sequence[_Axis], groups: int) -> Node:
    """Multiplies every pixel by every tap, and sums at each position the products that land there."""
    (batch, *lengths, _), (*size, depth, outputs), rank = x.shape, weights.shape, len(axes)
    taps, ones = math.prod(axis.taps for axis in axes), (1,) * rank
    side_by_side = _spread(weights, np.arange(taps)[None], taps, groups, (*ones, depth))
    products = conv(x, side_by_side, None, ops.Window(ones, ones, ones, (0,) * rank, tuple(lengths)), groups)
    products = reshape(products, (batch, dims.product(lengths), groups, taps, outputs // groups))
    products = reshape(transpose(products, [0, 1, 3, 2, 4]), (batch, dims.product(lengths) * taps, outputs))
    pixels, picked, lands = zip(*(_sources(axis, place, rank) for place, axis in enumerate(axes)), strict=True)
    index, is_inside = flat_index(pixels + picked, [*lengths, *size])
    counted = reshape(functools.reduce(functools.partial(call, "and"), lands, is_inside), (*index.shape, 1))
    terms = apply(lambda term, counts: scalar.select(counts, term, 0), gather(products, index, 1), counted)
    total = reduce("add", terms, range(rank + 1, 2 * rank + 1), keep_axes=False)
    return total if bias is None else add(total, bias)


def _sources(axis: _Axis, place: int, rank: int) -> tuple[Node, Node, Node]:
    """Finds, for one axis of `[positions..., terms...]`, each term's pixel and tap, and whether it lands there."""
    step = axis.stride if axis.dilation == 1 else 1  # then only the taps of a position's own phase need be tried
    position = add(places(axis.length, place, 2 * rank), size_scalar(axis.before))
    term = places(dims.ceil_div(axis.taps, step), rank + place, 2 * rank)
    tap = apply(lambda at, n: at - (at / step - n) * step, position, term)
    origin = apply(lambda at, t: at - t * axis.dilation, position, tap)
    pixel = apply(lambda at: at / axis.stride, origin)
    return pixel, tap, apply(lambda i, at: functions.equal(i * axis.stride, at), pixel, origin)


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
