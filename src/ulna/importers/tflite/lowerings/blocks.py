"""Operators that move or repeat blocks of elements."""

from __future__ import annotations

from ulna.importers.tflite.operation import Lowering, Operation
from ulna.importers.tflite.options import DepthToSpaceOptions, SpaceToDepthOptions
from ulna.ir.dims import Shape
from ulna.ir.graph import Node
from ulna.layers.tensor import blocks, movement


def space_to_depth(op: Operation) -> Node:
    return blocks.space_to_depth(op.input(0, rank=4), [op.options(SpaceToDepthOptions).block_size] * 2)


def depth_to_space(op: Operation) -> Node:
    return blocks.depth_to_space(op.input(0, rank=4), [op.options(DepthToSpaceOptions).block_size] * 2)


def space_to_batch_nd(op: Operation) -> Node:
    return blocks.space_to_batch(op.input(0), *_block_and_margins(op))


def batch_to_space_nd(op: Operation) -> Node:
    return blocks.batch_to_space(op.input(0), *_block_and_margins(op))


def _block_and_margins(op: Operation) -> tuple[Shape, Shape, Shape]:
    block = op.sizes(1)
    margins = op.sizes(2, count=2 * len(block))
    return block, margins[0::2], margins[1::2]


def tile(op: Operation) -> Node:
    return movement.repeat_whole(op.input(0), op.sizes(1))


LOWERINGS: dict[str, Lowering] = {
    "BATCH_TO_SPACE_ND": batch_to_space_nd,
    "DEPTH_TO_SPACE": depth_to_space,
    "SPACE_TO_BATCH_ND": space_to_batch_nd,
    "SPACE_TO_DEPTH": space_to_depth,
    "TILE": tile,
}
