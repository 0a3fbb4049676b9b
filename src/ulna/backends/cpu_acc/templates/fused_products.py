"""The template for two fused products whose scores stay in cache: attention that is quantized, or has no softmax.

A task is a range of the rows of one matrix. It takes them a band at a time through `gemm`, `loops` and `gemm` again.
Scratch holds one band of each inner buffer, and the panels of both right operands, which the first band packs.
"""

from __future__ import annotations

import math

from ulna.backends.cpu_acc.codegen.frame import Frame, Routine
from ulna.backends.cpu_acc.templates.loops import loop_cycles, write_rows
from ulna.backends.cpu_acc.templates.matmul.gemm import Gemm, Visit
from ulna.compiler.fusion.attention import FusedAttention
from ulna.compiler.fusion.products import as_matrices
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.ir.labels import label

_BAND_ROWS = 48
"""Enough to pay for fetching the panels. With 512 keys, the band and the panels fit a small second-level cache."""

_ROWS_PER_PACKING = 64
"""Each task packs the panels for itself, so it gets fewer rows than this only if a thread would otherwise be idle."""


def suits_attention(attention: FusedAttention) -> bool:
    """Tell whether the template applies. A few rows are better divided by their columns."""
    _, rows = as_matrices(attention.products[-1], attention.shape)
    return attention.is_like_attention and dims.bounds(dims.product(rows))[1] > _BAND_ROWS


def fused_products_routine(code: Frame, attention: FusedAttention) -> Routine:
    between = attention.links[1:-1]
    scores, values = (
        Gemm(code, attention.links[i], product) for i, product in zip((0, -1), attention.products, strict=True)
    )
    # A tile that overhung a band would leave the scratch, so only the last band may be ragged.
    unit = math.lcm(scores.tile.rows, values.tile.rows)
    units, band = dims.ceil_div(scores.count, unit), max(_BAND_ROWS // unit, 1) * unit
    capacity = dims.minimum(band, units * unit)
    cycles = scores.cycles + loop_cycles(code, between) + values.cycles
    shares = dims.minimum(_shares(code, scores.batches, scores.count, cycles), units)

    batch, share = code.unravel_task(code.task, [scores.batches, shares])
    start, end = (each * unit for each in code.share(share, shares, units))
    end = code.minimum(end, code.size(scores.count))
    above = batch * code.size(scores.count)
    with code.loop(start, end, band) as first:
        stop = code.minimum(first + band, end)
        visit = Visit(is_first=code.compare("eq", first, start), is_only=code.compare("sle", end - start, band))
        for link in attention.links[:-1]:
            width = link.shape[-1]
            code.keep_part_in_scratch(link.target.buffer, (above + first) * code.size(width), capacity * width)
        scores.block(batch, first, stop, (0, code.size(scores.panels)), capacity, visit)
        for link in between:
            write_rows(code, link, above + first, above + stop)
        values.block(batch, first, stop, (0, code.size(values.panels)), capacity, visit)
    return Routine(label("attention {} x {}", scores.sizes, values.columns), code, scores.batches * shares)


def _shares(code: Frame, batches: Dim, rows: Dim, cycles: Dim) -> Dim:
    """How many tasks share the rows of one matrix."""
    batches = dims.maximum(batches, 1)
    most = dims.maximum(dims.ceil_div(code.threads, batches), rows // _ROWS_PER_PACKING)
    return dims.minimum(dims.ceil_div(code.parts_for(cycles), batches), most)
