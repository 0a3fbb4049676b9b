"""Layers that pick elements: gathers and slices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ulna.errors import ModelError, UnsupportedError
from ulna.ir import dims, ops
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import is_integer
from ulna.layers.builder import axis_of, emit, require_at_most, require_equal
from ulna.layers.tensor.movement import broadcast_to, narrow, reshape, squeeze, take_ranges


def gather(data: Node, indices: Node, axis: int = 0, batch_rank: int = 0) -> Node:
    """Gather as `numpy.take` does, for each position of the first `batch_rank` axes, which both tensors share."""
    axis = axis_of(axis, data.rank)
    batch_rank += indices.rank if batch_rank < 0 else 0
    if not 0 <= batch_rank <= min(axis, indices.rank):
        raise ModelError(f"{batch_rank} batch axes do not suit axis {axis} and indices of rank {indices.rank}")
    _check_indices(data, indices, batch_rank)
    return _gather(data, [indices], axis, batch_rank)


def gather_nd(data: Node, indices: Node, batch_rank: int = 0) -> Node:
    """Gather by several coordinates.

    The last axis of `indices` holds coordinates on the first axes of `data` after the batch axes.
    """
    if not 0 <= batch_rank < indices.rank:
        raise ModelError(f"{batch_rank} batch axes do not suit indices of rank {indices.rank}")
    count = indices.shape[-1]
    if not isinstance(count, int):
        raise UnsupportedError("the last axis of the indices must have a constant size")
    if batch_rank + count > data.rank:
        raise ModelError(f"{batch_rank} batch axes and {count} coordinates are too many for data of rank {data.rank}")
    _check_indices(data, indices, batch_rank)
    if count == 0:
        batch, picks, rest = data.shape[:batch_rank], indices.shape[batch_rank:-1], data.shape[batch_rank:]
        return broadcast_to(reshape(data, batch + (1,) * len(picks) + rest), batch + picks + rest)
    coordinates = [squeeze(narrow(indices, -1, i, 1), [-1]) for i in range(count)]
    return _gather(data, coordinates, batch_rank, batch_rank)


def _check_indices(data: Node, indices: Node, batch_rank: int) -> None:
    if not is_integer(indices.dtype):
        raise ModelError(f"indices must be integers, not {indices.dtype}")
    for axis in range(batch_rank):
        require_equal(data.shape[axis], indices.shape[axis], "the batch size is {} in the data, but {} in the indices")


def _gather(data: Node, coordinates: Sequence[Node], axis: int, batch_rank: int) -> Node:
    # A kernel that meets a bad index reads element 0 while it reports it, so there must be one.
    for size in data.shape[axis : axis + len(coordinates)]:
        require_at_most(dims.minimum(coordinates[0].size, 1), size, "every index is out of range for an axis of size 0")
    return emit(ops.Gather(axis, batch_rank), data, *coordinates)


@dataclass(frozen=True)
class Range:
    """Python's `start:stop:step`, in a subscript."""

    start: Dim | None = None
    stop: Dim | None = None
    step: Dim = 1
    keeps_first: bool = False
    """ONNX's rule: going backwards, a start before the first element means that element rather than nothing."""
    is_offset: bool = False
    """TFLite's option: `stop` is a distance from the first position."""

    def on(self, size: Dim) -> tuple[Dim, Dim, Dim]:
        """The first position, the step and the count."""
        sign = dims.if_negative(self.step, -1, 1)
        require_at_most(1, self.step * sign, "the step of a slice cannot be 0")
        low, high = dims.if_negative(self.step, -1, 0), dims.if_negative(self.step, size - 1, size)
        if self.start is None:
            start = dims.if_negative(self.step, high, low)
        else:
            start = dims.clamp(_from_front(self.start, size), 0 if self.keeps_first else low, high)
        if self.stop is None:
            stop = dims.if_negative(self.step, low, high)
        else:
            stop = dims.clamp(start + self.stop if self.is_offset else _from_front(self.stop, size), low, high)
        count = dims.maximum(0, dims.ceil_div((stop - start) * sign, self.step * sign))
        # A step beyond the size picks the same as any other such step, and might overflow an address.
        is_modest = isinstance(self.step, int) and abs(self.step) < 2**16
        return start, self.step if is_modest else dims.clamp(self.step, -size - 1, size + 1), count


def _from_front(index: Dim, size: Dim) -> Dim:
    return dims.if_negative(index, index + size, index)


def subscript(x: Node, entries: Sequence[Range | Dim | None]) -> Node:
    """NumPy's `x[entries]`: a number picks one position and drops the axis, and None adds an axis."""
    missing = x.rank - sum(entry is not None for entry in entries)
    if missing < 0:
        raise ModelError(f"a slice of {x.rank - missing} axes does not suit a tensor of rank {x.rank}")
    ranges: list[tuple[Dim, Dim, Dim]] = []
    shape: list[Dim] = []
    for entry in (*entries, *[Range()] * missing):
        if entry is None:
            shape.append(1)
            continue
        size = x.shape[len(ranges)]
        if isinstance(entry, Range):
            ranges.append(entry.on(size))
            shape.append(ranges[-1][2])
        else:
            require_at_most(entry, size - 1, "index {} is out of range: the last is {}")
            require_at_most(-size, entry, "index {1} is out of range: the first is {0}")
            ranges.append((_from_front(entry, size), 1, 1))
    starts, steps, counts = zip(*ranges, strict=True) if ranges else ((), (), ())
    return reshape(take_ranges(x, starts, steps, counts), shape)


def slice_axes(x: Node, ranges: Sequence[tuple[int, Range]]) -> Node:
    """A range on each of some axes."""
    by_axis = {axis_of(axis, x.rank): each for axis, each in ranges}
    if len(by_axis) < len(ranges):
        raise ModelError("a slice names one axis twice")
    return subscript(x, [by_axis.get(axis, Range()) for axis in range(x.rank)])


@dataclass(frozen=True)
class SliceMasks:
    """TensorFlow's masks of a strided slice. Bit `i` of each mask changes what entry `i` of a strided slice means."""

    begin: int = 0
    end: int = 0
    ellipsis: int = 0
    new_axis: int = 0
    shrink: int = 0


def strided_slice(
    x: Node,
    begin: Sequence[Dim],
    end: Sequence[Dim],
    strides: Sequence[Dim],
    masks: SliceMasks,
    *,
    is_offset: bool = False,
) -> Node:
    """TensorFlow's encoding of a subscript. With `is_offset`, each end is relative to its range's first position."""
    if not len(begin) == len(end) == len(strides):
        raise ModelError(f"begin, end and strides have {len(begin)}, {len(end)} and {len(strides)} entries")
    entries: list[Range | Dim | None] = []
    ellipses = []
    for i, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        if masks.ellipsis >> i & 1:
            ellipses.append(i)
        elif masks.new_axis >> i & 1:
            entries.append(None)
        elif masks.shrink >> i & 1:
            entries.append(dims.if_negative(step, -1, 0) if masks.begin >> i & 1 else start)
        else:
            first, last = None if masks.begin >> i & 1 else start, None if masks.end >> i & 1 else stop
            entries.append(Range(first, last, step, is_offset=is_offset))
    if len(ellipses) > 1:
        raise ModelError("a slice can have only one ellipsis")
    for i in ellipses:
        entries[i:i] = [Range()] * (x.rank - sum(entry is not None for entry in entries))
    return subscript(x, entries)
