"""Unpacks the compact forms of a constant: several integers to a byte, scales in blocks, and sparse."""

from __future__ import annotations

import math

import numpy as np

from ulna import limits
from ulna.errors import ModelError, UnsupportedError
from ulna.importers.tflite import schema
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import FLOAT32, INT8, INT64, UINT8, Array, DType, is_float, is_integer
from ulna.layers.builder import constant
from ulna.layers.quantized import blockwise

PACKED_TYPES: dict[str, tuple[DType, int]] = {"int2": (INT8, 2), "int4": (INT8, 4), "uint4": (UINT8, 4)}
"""The type that holds each once it is unpacked, and its bits."""


def unpack(data: Array, dtype: DType, bits: int) -> Array:
    """Unpack narrow integers. A byte's first element is in its lowest bits."""
    # Each goes to the top of a byte of its own, so that the way back down extends its sign.
    raised = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=UINT8)
    return np.ravel(raised.view(dtype) >> (8 - bits))


def dequantize_blocks(
    integers: Array, blocks: schema.BlockwiseQuantization, scales: Array, zero_points: Array | None
) -> Node:
    """The float32s that the integers stand for. Unless the file gives a block's shape, it lies along the last axis."""
    shape, block = integers.shape, blocks.block_shape or (*[1] * (integers.ndim - 1), blocks.block_size)
    if len(block) != len(shape) or any(length < 1 or size % length for size, length in zip(shape, block, strict=True)):
        raise ModelError(f"blocks of shape {list(block)} do not tile a tensor of shape {list(shape)}")
    if not (is_integer(integers.dtype) and is_float(scales.dtype)):
        raise UnsupportedError(f"blockwise quantization of {integers.dtype} by {scales.dtype} is not supported")
    pairs = [(size // length, length) for size, length in zip(shape, block, strict=True)]
    grid = [size for count, _ in pairs for size in (count, 1)]

    def for_each_block(numbers: Array) -> Array:
        if numbers.size != math.prod(grid):
            raise ModelError(f"{numbers.size} scales or zero points do not suit {math.prod(grid)} blocks")
        return numbers.astype(FLOAT32).reshape(grid)

    if tuple(block[:-1]) == (1,) and integers.size:
        offsets = np.zeros(1) if zero_points is None else for_each_block(zero_points)[:, 0, :, 0]
        if packed := blockwise.from_integers(integers, block[-1], for_each_block(scales)[:, 0, :, 0], offsets):
            return packed
    reals = integers.astype(FLOAT32).reshape([size for pair in pairs for size in pair])
    with np.errstate(all="ignore"):
        if zero_points is not None:
            reals -= for_each_block(zero_points)
        reals *= for_each_block(scales)
    return constant(reals.reshape(shape))


def sparse_places(sparsity: schema.SparsityParameters, shape: tuple[int, ...]) -> Array:
    """Where each stored element lies in the flattened tensor.

    The axes in `block_map` are cut into blocks, whose own axes are numbered after the tensor's. All of them are then
    nested in `traversal_order`, and each level lists either all of its positions or, as in CSR, some.
    """
    order, levels, blocked = sparsity.traversal_order, sparsity.dim_metadata, sparsity.block_map
    rank = len(shape)
    if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order):
        raise ModelError(f"a sparse tensor of rank {rank} cannot have {len(levels)} levels in the order {list(order)}")
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for number, axis in enumerate(blocked):
        block = levels[order.index(rank + number)].dense_size
        if not 0 <= axis < rank or block < 1 or sizes[axis] % block:
            raise ModelError(f"blocks of {block} on axis {axis} do not suit a sparse tensor of shape {list(shape)}")
        sizes.append(block)
        strides.append(strides[axis])
        sizes[axis] //= block
        strides[axis] *= block
    places = np.zeros(1, INT64)
    for axis, level in zip(order, levels, strict=True):
        places = _descend(places, level, sizes[axis], strides[axis])
    return places


def _descend(places: Array, level: schema.DimensionMetadata, size: int, stride: int) -> Array:
    if level.format == "DENSE":
        if level.dense_size != size:
            raise ModelError(f"a sparse tensor gives size {level.dense_size} to an axis of size {size}")
        # Each place goes on to an element or a segment, which takes at least a bit.
        if max(len(places), 1) * size > 8 * len(level.content):
            raise ModelError("a sparse tensor lists more elements than its file can hold")
        return np.ravel(places[:, None] + np.arange(size) * stride)
    segments, indices = level.segments.astype(INT64), level.indices.astype(INT64)
    counts = np.diff(segments)
    if len(segments) != len(places) + 1 or segments[0] != 0 or segments[-1] != len(indices) or (counts < 0).any():
        raise ModelError("the segments of a sparse tensor do not match its indices")
    if ((indices < 0) | (indices >= size)).any():
        raise ModelError(f"a sparse tensor has an index outside an axis of size {size}")
    return np.ravel(np.repeat(places, counts) + indices * stride)


def zeros_for(shape: tuple[int, ...], dtype: DType) -> Array:
    """Return flat zeros for a sparse or a variable tensor, whose size is not bounded by the file's."""
    limits.require_bytes(math.prod(shape) * dtype.itemsize)
    return np.zeros(math.prod(shape), dtype)
