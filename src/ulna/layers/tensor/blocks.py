"""Layers that move blocks of elements between the axes of `[batch, spatial..., channels]`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

from ulna.errors import ModelError
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.layers.builder import require_at_most, require_equal
from ulna.layers.tensor.movement import pad, reshape, take_ranges, transpose

_Item = TypeVar("_Item")

_BLOCK, _MARGIN = "a block's size", "padding or cropping"


def space_to_depth(x: Node, block: Sequence[Dim]) -> Node:
    """The channels of each block's pixels, one pixel after another, become those of one pixel."""
    block = _at_least(1, block, _BLOCK)
    batch, lengths, channels = _axes_around(x, block)
    counts, last = _block_counts(lengths, block), 2 * len(block) + 1
    x = reshape(x, [batch, *_interleaved(counts, block), dims.product(channels)])
    x = transpose(x, [0, *range(1, last, 2), *range(2, last, 2), last])
    return reshape(x, [batch, *counts, dims.product([*block, *channels])])


def depth_to_space(x: Node, block: Sequence[Dim]) -> Node:
    """Undoes `space_to_depth`."""
    block = _at_least(1, block, _BLOCK)
    batch, lengths, channels = _axes_around(x, block)
    (depth,), rank = _block_counts([dims.product(channels)], [dims.product(block)]), len(block)
    x = reshape(x, [batch, *lengths, *block, depth])
    x = transpose(x, [0, *_interleaved(range(1, rank + 1), range(rank + 1, 2 * rank + 1)), 2 * rank + 1])
    return reshape(x, [batch, *_products(lengths, block), depth])


def space_to_batch(x: Node, block: Sequence[Dim], before: Sequence[Dim], after: Sequence[Dim]) -> Node:
    """Pads with zeros, and makes a batch of the pixels at each place in a block."""
    block, before, after = _at_least(1, block, _BLOCK), _at_least(0, before, _MARGIN), _at_least(0, after, _MARGIN)
    batch, _, rest = _axes_around(x, block)
    x = pad(x, [0, *before, *[0] * len(rest)], [0, *after, *[0] * len(rest)])
    counts, last = _block_counts(x.shape[1 : 1 + len(block)], block), 2 * len(block) + 1
    x = reshape(x, [batch, *_interleaved(counts, block), dims.product(rest)])
    x = transpose(x, [*range(2, last, 2), 0, *range(1, last, 2), last])
    return reshape(x, [batch * dims.product(block), *counts, *rest])


def batch_to_space(x: Node, block: Sequence[Dim], before: Sequence[Dim], after: Sequence[Dim]) -> Node:
    """Undoes `space_to_batch`, cropping where that pads."""
    block, before, after = _at_least(1, block, _BLOCK), _at_least(0, before, _MARGIN), _at_least(0, after, _MARGIN)
    batches, lengths, rest = _axes_around(x, block)
    (batch,), rank = _block_counts([batches], [dims.product(block)]), len(block)
    x = reshape(x, [*block, batch, *lengths, dims.product(rest)])
    x = transpose(x, [rank, *_interleaved(range(rank + 1, 2 * rank + 1), range(rank)), 2 * rank + 1])
    x = reshape(x, [batch, *_products(lengths, block), *rest])
    kept = [size - front - back for size, front, back in zip(x.shape[1 : rank + 1], before, after, strict=True)]
    kept = _at_least(0, kept, "a cropped size")
    return take_ranges(x, [0, *before, *[0] * len(rest)], [1] * x.rank, [batch, *kept, *rest])


def _axes_around(x: Node, block: Sequence[Dim]) -> tuple[Dim, dims.Shape, dims.Shape]:
    """The batch size, the sizes that blocks divide, and the sizes after those."""
    if x.rank <= len(block):
        raise ModelError(f"a block of {len(block)} axes does not suit a tensor of rank {x.rank}")
    return x.shape[0], x.shape[1 : 1 + len(block)], x.shape[1 + len(block) :]


def _block_counts(lengths: Sequence[Dim], block: Sequence[Dim]) -> list[Dim]:
    counts = [length // size for length, size in zip(lengths, block, strict=True)]
    for length, covered in zip(lengths, _products(counts, block), strict=True):
        require_equal(length, covered, "an axis of size {} does not fall into whole blocks, which cover {}")
    return counts


def _at_least(least: int, sizes: Sequence[Dim], what: str) -> list[Dim]:
    """Checks the sizes, and gives formulas whose bounds say so, lest each reshape allow for a -1 among them."""
    for size in sizes:
        require_at_most(least, size, what + " must be at least {}, not {}")
    return [dims.maximum(size, least) for size in sizes]


def _interleaved(first: Iterable[_Item], second: Iterable[_Item]) -> list[_Item]:
    return [each for pair in zip(first, second, strict=True) for each in pair]


def _products(first: Sequence[Dim], second: Sequence[Dim]) -> list[Dim]:
    return [a * b for a, b in zip(first, second, strict=True)]
