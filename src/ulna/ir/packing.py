"""The layout in which a product's weights stay small, from the file to the registers. It is the same on every CPU.

The weights are 32-bit words, in *panels* of 16 columns; zeros fill the last. A panel has a *record* for each block of
its depth. A record holds each column's scale, then each column's zero point, and then the block's *codes*: a word from
each column in turn, with the word's first code in its lowest bits. A weight is `(code - zero_point) * scale`.

Weights that are floats have no scales. Their one record is `[depth][16]` of them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ulna.ir.scalar.dtypes import FLOAT16, FLOAT32, UINT8, UINT16, UINT32, Array, DType, bfloat16

PANEL = 16
"""Columns. Two vectors of AVX2, or four of NEON."""

STRIDE = 16
"""A block is a multiple of so many elements, so that codes of any width fill whole words."""

FEW_ROWS = 4
"""A product of at most so many rows takes as long as reading its weights does."""


@dataclass(frozen=True)
class Layout:
    columns: int
    depth: int
    block: int
    bits: int
    """Of a code: 2, 4 or 8. It is 0 if the weights are floats."""
    floats: DType
    """The type of the scales, or else of the weights."""
    zero_point: int | DType = 0
    """The one that all blocks have, or the type of those in the records."""

    @property
    def panels(self) -> int:
        return -(-self.columns // PANEL)

    @property
    def blocks(self) -> int:
        return self.depth // self.block

    @property
    def zero_points_start(self) -> int:
        """In words from the start of a record, as the next two are."""
        return PANEL * self.floats.itemsize // 4 if self.bits else 0

    @property
    def codes_start(self) -> int:
        own = 0 if isinstance(self.zero_point, int) else PANEL * self.zero_point.itemsize // 4
        return self.zero_points_start + own

    @property
    def record_words(self) -> int:
        return self.codes_start + PANEL * self.block * (self.bits or 8 * self.floats.itemsize) // 32


def pack_codes(codes: Array, bits: int, scales: Array, zero_points: Array) -> tuple[Layout, Array]:
    """Pack `[columns, blocks, bytes]` of codes, with float32 scales and zero points of `[columns, blocks]`."""
    columns, blocks, size = codes.shape
    block, floats = 8 * size // bits, narrowest_floats(scales)
    layout = Layout(columns, blocks * block, block, bits, floats, _zero_point_for(zero_points))
    words = np.zeros((layout.panels, blocks, layout.record_words), UINT32)
    _fill(_scales_in(words, layout), _as_floats(scales, floats))
    if not isinstance(layout.zero_point, int):
        _fill(_zero_points_in(words, layout), zero_points)
    _fill(_codes_in(words, layout), np.ascontiguousarray(codes).view(UINT32))
    return layout, words.reshape(-1)


def pack_floats(weights: Array, floats: DType) -> tuple[Layout, Array]:
    """Pack float32 `[columns, depth]` as a type that holds them all exactly."""
    columns, depth = weights.shape
    padded = depth + -depth % STRIDE
    packed = np.zeros((-(-columns // PANEL), padded, PANEL), floats)
    _fill(packed[:, :depth], _as_floats(weights, floats))
    return Layout(columns, padded, padded, 0, floats), packed.reshape(-1).view(UINT32)


def narrowest_floats(numbers: Array) -> DType:
    """Return the smallest type that holds all these float32 numbers exactly."""
    # A few numbers rule out most arrays, which spares reading the rest.
    parts = [np.atleast_1d(numbers)[:1], numbers]
    if all(not np.bitwise_or.reduce(part.view(UINT32), axis=None) & 0xFFFF for part in parts):
        return bfloat16()
    with np.errstate(all="ignore"):
        return FLOAT16 if all(np.array_equal(part.astype(FLOAT16), part) for part in parts) else FLOAT32


def unpacked(layout: Layout, words: Array) -> tuple[Array, Array]:
    """Return as float32 the codes less their zero points, `[columns, blocks, block]`, and each block's scale."""
    records = words.reshape(layout.panels, layout.blocks, layout.record_words)

    def by_column(part: Array) -> Array:
        return np.moveaxis(part, -1, 1).reshape(-1, *part.shape[1:-1])[: layout.columns]

    if not layout.bits:
        weights = by_column(records.view(layout.floats).reshape(layout.panels, 1, layout.depth, PANEL))
        return weights.astype(FLOAT32), np.ones((layout.columns, 1), FLOAT32)
    codes = bit_fields(np.ascontiguousarray(by_column(_codes_in(records, layout))).view(UINT8), layout.bits)
    is_uniform = isinstance(layout.zero_point, int)
    zero_points = layout.zero_point if is_uniform else by_column(_zero_points_in(records, layout))[..., None]
    return codes.astype(FLOAT32) - zero_points, by_column(_scales_in(records, layout)).astype(FLOAT32)


def bit_fields(packed: Array, bits: int) -> Array:
    """Return the numbers of so many bits in the bytes along the last axis. A byte's lowest bits come first."""
    fields = (packed[..., None] >> np.arange(0, 8, bits, dtype=UINT8)) & (2**bits - 1)
    return np.asarray(fields.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits))


def joined_fields(numbers: Array, bits: int) -> Array:
    """Undo `bit_fields`."""
    count = 8 // bits
    packed = numbers[..., ::count].astype(UINT8)
    for place in range(1, count):
        packed |= numbers[..., place::count].astype(UINT8, copy=False) << (place * bits)
    return packed


def _zero_point_for(zero_points: Array) -> int | DType:
    if not np.array_equal(np.rint(zero_points).clip(0, 255), zero_points):
        return FLOAT32
    return int(zero_points.flat[0]) if zero_points.min() == zero_points.max() else UINT8


def _as_floats(numbers: Array, floats: DType) -> Array:
    if floats in (FLOAT32, FLOAT16):
        return numbers.astype(floats, copy=False)
    return (numbers.view(UINT32) >> 16).astype(UINT16).view(floats)  # a cast would change a NaN's bits


def _fill(panels: Array, by_column: Array) -> None:
    """Copy `[columns, ...]` into `[panels, ..., 16]`."""
    whole, rest = divmod(len(by_column), PANEL)
    panels[:whole] = np.moveaxis(by_column[: whole * PANEL].reshape(whole, PANEL, *by_column.shape[1:]), 1, -1)
    if rest:
        panels[whole, ..., :rest] = np.moveaxis(by_column[whole * PANEL :], 0, -1)


def _scales_in(records: Array, layout: Layout) -> Array:
    return records[..., : layout.zero_points_start].view(layout.floats)


def _zero_points_in(records: Array, layout: Layout) -> Array:
    assert not isinstance(layout.zero_point, int)
    return records[..., layout.zero_points_start : layout.codes_start].view(layout.zero_point)


def _codes_in(records: Array, layout: Layout) -> Array:
    return records[..., layout.codes_start :].reshape(*records.shape[:2], -1, PANEL)
