"""The operators that Ulna supports. Each family's file ends with the table of its own lowerings.

A lowering computes on real numbers, and leaves quantization to `Operation` and the passes.
"""

from __future__ import annotations

from ulna.importers.tflite.lowerings import (
    activations,
    arithmetic,
    bits,
    blocks,
    control,
    detection,
    generators,
    indexing,
    linear,
    movement,
    normalization,
    ordering,
    pictures,
    random,
    recurrent,
    reduction,
    segments,
    signals,
    stablehlo,
    unpooling,
    updates,
    variables,
)
from ulna.importers.tflite.operation import Lowering

_FAMILIES = (
    activations,
    arithmetic,
    bits,
    blocks,
    control,
    detection,
    generators,
    indexing,
    linear,
    movement,
    normalization,
    ordering,
    pictures,
    random,
    recurrent,
    reduction,
    segments,
    signals,
    stablehlo,
    unpooling,
    updates,
    variables,
)

LOWERINGS: dict[str, Lowering] = {name: lowering for family in _FAMILIES for name, lowering in family.LOWERINGS.items()}
