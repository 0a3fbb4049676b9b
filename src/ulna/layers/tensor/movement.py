"""Layers that rearrange a tensor."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence

from ulna import limits
from ulna.errors import ModelError
from ulna.ir import dims, ops
from ulna.ir.dims import Dim
from ulna.ir.graph import Check, Node
from ulna.layers.builder import axes_of, axis_of, constant, emit, require, require_at_most, require_equal
from ulna.layers.guesses import guess


def reshape(x: Node, shape: Sequence[Dim]) -> Node:
    """Reshape. One size may be -1, for whatever is left. So may a size that is only known at run time."""
    shape = tuple(shape)
    if shape == x.shape:
        return x
    limits.require("rank", len(shape), "a tensor has {} axes")
    if any(dims.bounds(dim)[0] < 0 for dim in shape) and dims.product(shape) != x.size:
        shape = _with_free_size_solved(x.size, shape)
    for dim in shape:
        require_at_most(0, dim, "a size must be at least {}, not {}")
    require_equal(x.size, dims.product(shape), "{} elements cannot take a shape that holds {}")
    while _keeps_element_order(x):
        x = x.inputs[0]
    return x if shape == x.shape else emit(ops.Reshape(shape), x)


def _keeps_element_order(x: Node) -> bool:
    """True of a Reshape, and of a Transpose that moves only axes of size 1, as after a global pooling."""
    if not isinstance(x.op, ops.Transpose):
        return isinstance(x.op, ops.Reshape)
    longer = [axis for axis, dim in zip(x.op.order, x.shape, strict=True) if dim != 1]
    return longer == sorted(longer)


def _with_free_size_solved(size: Dim, shape: dims.Shape) -> dims.Shape:
    require_at_most(
        sum(dims.if_negative(dim, -dim, 0) for dim in shape), 1, "only one size may be negative, and it must be -1"
    )
    rest = dims.product(dims.maximum(dim, -dim) for dim in shape)
    # The maximum shows that the result is not negative, so that reshaping to it again does not solve it again.
    return tuple(dims.maximum(dims.if_negative(dim, size // rest if rest != 0 else 0, dim), 0) for dim in shape)


def with_rank(x: Node, rank: int) -> Node:
    """Adds leading axes of size 1, as broadcasting does."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def expand_dims(x: Node, axes: Sequence[int]) -> Node:
    """Insert axes of size 1. `axes` are positions in the result."""
    rank = x.rank + len(axes)
    new = axes_of(axes, rank)
    if len(new) != len(axes):
        raise ModelError(f"axes {list(axes)} name one axis twice")
    old = iter(x.shape)
    return reshape(x, [1 if axis in new else next(old) for axis in range(rank)])


def squeeze(x: Node, axes: Iterable[int] | None = None) -> Node:
    """Drops axes of size 1: by default all of them, so that a dynamic size decides the rank."""
    if axes is None:
        axes = [axis for axis, dim in enumerate(x.shape) if _is_taken_for_one(dim)]
    dropped = axes_of(axes, x.rank)
    for axis in dropped:
        require_equal(x.shape[axis], 1, "an axis of size {} cannot be squeezed")
    return reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in dropped])


def _is_taken_for_one(size: Dim) -> bool:
    """Guess whether a dynamic size is 1.

    A size is likely to be 1 if it stays so when the inputs are large, as that of `x[-1:]` does.
    """
    large = dims.substitute(size, dict.fromkeys(dims.symbols_of(size), 1024))
    return dims.may_be_one(size) and guess(dims.if_zero(size - 1, 1, 0), likely=large == 1)


def transpose(x: Node, order: Sequence[int]) -> Node:
    order = tuple(axis_of(axis, x.rank) for axis in order)
    if sorted(order) != list(range(x.rank)):
        raise ModelError(f"{list(order)} is no order of {x.rank} axes")
    if isinstance(x.op, ops.Transpose):
        order, x = tuple(x.op.order[axis] for axis in order), x.inputs[0]
    return x if order == tuple(range(x.rank)) else emit(ops.Transpose(order), x)


def permute(x: Node, destinations: Sequence[int]) -> Node:
    """Axis `i` becomes axis `destinations[i]`, which is the inverse of what `transpose` does with the same list."""
    if sorted(destinations) != list(range(x.rank)):
        raise ModelError(f"{list(destinations)} is no order of {x.rank} axes")
    return transpose(x, [destinations.index(axis) for axis in range(x.rank)])


def channel_shuffle(x: Node, groups: int, axis: int) -> Node:
    """Takes the first channel of each group, then the second of each, and so on."""
    axis = axis_of(axis, x.rank)
    if groups < 1:
        raise ModelError(f"there cannot be {groups} groups")
    require_equal(x.shape[axis] % groups, 0, f"{groups} groups leave {{}} channels over")
    grouped = reshape(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))
    return reshape(move_axis(grouped, axis, axis + 1), x.shape)


def move_axis(x: Node, source: int, destination: int) -> Node:
    source = axis_of(source, x.rank)
    order = [axis for axis in range(x.rank) if axis != source]
    order.insert(axis_of(destination, x.rank), source)
    return transpose(x, order)


def common_shape(*shapes: dims.Shape) -> dims.Shape:
    """Return the shape that NumPy would broadcast to. Since a dynamic size may be 1, see `as_broadcast_operand`."""
    if len(distinct := set(shapes) - {()}) == 1:
        return distinct.pop()
    rank = max(map(len, shapes))
    common = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        common.append(functools.reduce(dims.broadcast, sizes))
        for size in sizes:
            _require_broadcast(size, common[-1], "sizes {} and {} do not broadcast together")
    return tuple(common)


def _require_broadcast(size: Dim, target: Dim, message: str) -> None:
    if size != target:
        require(Check(size, target, True, message, when=1 if dims.is_one_only_with(size, target) else size - 1))


def require_broadcasts_to(x: Node, shape: dims.Shape) -> None:
    """Check that `x` broadcasts to `shape`.

    This is for an operand that broadcasts one way only, such as a bias, and so may not enlarge the result.
    """
    if x.rank > len(shape):
        raise ModelError(f"{x.type} does not broadcast to a tensor of rank {len(shape)}")
    for dim, size in zip(reversed(x.shape), reversed(shape), strict=False):
        _require_broadcast(dim, size, "size {} does not broadcast to {}")
        require_equal(dims.broadcast(size, dim), size, "size {} does not broadcast to {}")


def as_broadcast_operand(x: Node, common: dims.Shape) -> Node:
    """`x` as an operand that a primitive can broadcast to the `common_shape`, which it does only from a constant 1."""
    if x.shape == common:
        return x
    x = with_rank(x, len(common))
    pairs = zip(x.shape, common, strict=True)
    shape = tuple(size if size == 1 or dims.is_one_only_with(size, whole) else whole for size, whole in pairs)
    return x if shape == x.shape else emit(ops.Broadcast(shape), x)


def with_common_batch(a: Node, b: Node) -> tuple[Node, Node]:
    """Two stacks of matrices, as the operands of a MatMul."""
    batch = common_shape(a.shape[:-2], b.shape[:-2])
    return as_broadcast_operand(a, batch + a.shape[-2:]), as_broadcast_operand(b, batch + b.shape[-2:])


def broadcast_to(x: Node, shape: Sequence[Dim]) -> Node:
    """Broadcasts `x` and `shape` together, so a 1 in `shape` keeps the size of `x`."""
    for dim in shape:
        require_at_most(0, dim, "a size must be at least {}, not {}")
    common = common_shape(x.shape, tuple(shape))
    x = with_rank(x, len(common))
    return x if x.shape == common else emit(ops.Broadcast(common), x)


def repeat_whole(x: Node, repeats: Sequence[Dim]) -> Node:
    """Repeat a tensor as `numpy.tile` does, with a count for each axis."""
    if len(repeats) != x.rank:
        raise ModelError(f"{len(repeats)} repeats do not suit a tensor of rank {x.rank}")
    single: list[Dim] = []
    repeated: list[Dim] = []
    for count, dim in zip(repeats, x.shape, strict=True):
        single += [dim] if count == 1 else [1, dim]
        repeated += [dim] if count == 1 else [count, dim]
    shape = [dims.maximum(count, 0) * dim for count, dim in zip(repeats, x.shape, strict=True)]
    return reshape(broadcast_to(reshape(x, single), repeated), shape)


def along(vector: Node, axis: int, rank: int) -> Node:
    """A vector shaped to broadcast along one axis of a tensor of this rank."""
    return reshape(vector, [vector.size if each == axis_of(axis, rank) else 1 for each in range(rank)])


def places(count: Dim, axis: int = 0, rank: int = 1) -> Node:
    """0, 1, ..., count - 1 as int64, along one axis."""
    require_at_most(0, count, "a size must be at least {}, not {}")
    return along(emit(ops.Iota(count)), axis, rank)


def take_ranges(x: Node, starts: Sequence[Dim], steps: Sequence[Dim], counts: Sequence[Dim]) -> Node:
    """A slice of every axis, with bounds that the caller has already brought into range."""
    if tuple(counts) == x.shape and all(step == 1 for step in steps):
        return x
    return emit(ops.Slice(tuple(starts), tuple(steps), tuple(counts)), x)


def narrow(x: Node, axis: int, start: Dim, count: Dim) -> Node:
    """`count` positions of one axis, which must all exist."""
    axis = axis_of(axis, x.rank)
    require_at_most(0, dims.minimum(start, count), "the start and length of a slice must be at least {}, not {}")
    require_at_most(start + count, x.shape[axis], "a slice ends at {} on an axis of size {}")
    starts = [start if each == axis else 0 for each in range(x.rank)]
    return take_ranges(x, starts, [1] * x.rank, (*x.shape[:axis], count, *x.shape[axis + 1 :]))


def split(x: Node, axis: int, counts: Sequence[Dim]) -> list[Node]:
    require_equal(
        sum(counts), x.shape[axis_of(axis, x.rank)], "parts that add up to {} cannot split an axis of size {}"
    )
    starts = itertools.accumulate(counts, initial=0)
    return [narrow(x, axis, start, count) for start, count in zip(starts, counts, strict=False)]


def concat(parts: Sequence[Node], axis: int) -> Node:
    if len({(part.dtype, part.rank) for part in parts}) != 1:
        raise ModelError(
            f"tensors must have one type and rank to be joined, not {', '.join(str(p.type) for p in parts)}"
        )
    first = parts[0]
    axis = axis_of(axis, first.rank)
    for part in parts[1:]:
        for other in set(range(first.rank)) - {axis}:
            require_equal(
                first.shape[other], part.shape[other], f"tensors to join have sizes {{}} and {{}} on axis {other}"
            )
    kept = [part for part in parts if part.shape[axis] != 0] or [first]
    return kept[0] if len(kept) == 1 else emit(ops.Concat(axis), *kept)


def concat_filled(parts: Sequence[Node], axis: int) -> Node:
    """Concatenate, but let a part with no positions along the axis add nothing, whatever its other sizes.

    One that is empty in every run may even have another rank.
    """
    model = next((part for part in parts if part.size != 0), parts[0])
    axis = axis_of(axis, model.rank)
    parts = [part for part in parts if part.rank == model.rank or part.size != 0]
    if len({(part.dtype, part.rank) for part in parts}) > 1:
        return concat(parts, axis)  # which says what is wrong
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    lengths = [part.shape[axis] for part in parts]
    shapes = [list(part.shape) for part in parts]
    for other in set(range(model.rank)) - {axis}:
        size = _size_of_filled([shape[other] for shape in shapes], lengths)
        for shape, length in zip(shapes, lengths, strict=True):
            message = f"tensors to join have sizes {{}} and {{}} on axis {other}"
            require(Check(size, shape[other], True, message, when=dims.minimum(length, 1)))
            shape[other] = size
    zeros, ones = [0] * model.rank, [1] * model.rank
    return concat([take_ranges(part, zeros, ones, shape) for part, shape in zip(parts, shapes, strict=True)], axis)


def _size_of_filled(sizes: Sequence[Dim], lengths: Sequence[Dim]) -> Dim:
    """The size, on another axis, of the first part that has a length. A sole constant is kept, as the file's word."""
    certain = [size for size, length in zip(sizes, lengths, strict=True) if dims.bounds(length)[0] > 0]
    if certain or len(set(sizes)) == 1 or len({size for size in sizes if isinstance(size, int)}) == 1:
        return dims.simplest(certain or sizes)
    result = sizes[0]
    for size, length in zip(reversed(sizes), reversed(lengths), strict=True):
        # A maximum is opaque, which keeps later formulas short.
        result = dims.maximum(result + dims.clamp(length, 0, 1) * (size - result), 0)
    return result


def stack(parts: Sequence[Node], axis: int) -> Node:
    return concat([expand_dims(part, [axis]) for part in parts], axis)


def pad(x: Node, before: Sequence[Dim], after: Sequence[Dim], fill: Node | None = None) -> Node:
    """Pads with a one-element tensor, zero by default. A negative amount crops."""
    if not len(before) == len(after) == x.rank:
        raise ModelError(f"padding for {len(before)} axes does not suit a tensor of rank {x.rank}")
    fill = constant(0, x.dtype) if fill is None else reshape(fill, ())
    if fill.dtype != x.dtype:
        raise ModelError(f"a tensor of {x.dtype} cannot be padded with {fill.dtype}")
    grow_before, grow_after = (tuple(dims.maximum(amount, 0) for amount in side) for side in (before, after))
    shape = [a + size + b for a, size, b in zip(before, x.shape, after, strict=True)]
    for dim in shape:
        require_at_most(0, dim, "a padded size must be at least {}, not {}")
    if any(amount != 0 for amount in grow_before + grow_after):
        x = emit(ops.Pad(grow_before, grow_after), x, fill)
    return take_ranges(x, [dims.maximum(-amount, 0) for amount in before], [1] * x.rank, shape)
