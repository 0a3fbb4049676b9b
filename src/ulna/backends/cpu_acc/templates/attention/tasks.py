"""Cuts attention for many queries into bands, and shares those out."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ulna.backends.cpu_acc.codegen.frame import Frame
from ulna.backends.cpu_acc.target import amx
from ulna.backends.cpu_acc.templates.attention.bands import CHUNK, Band
from ulna.backends.cpu_acc.templates.attention.scores import Scores
from ulna.backends.cpu_acc.templates.attention.tiled import TiledBand, tiled_band_width
from ulna.backends.cpu_acc.templates.matmul.tiles import Tile
from ulna.compiler.fusion.online_attention import AttentionKernel
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.native.ir_builder import Index


def write_bands(code: Frame, kernel: AttentionKernel) -> Dim:
    """Write a task's work, and return the number of tasks. There must be a vector of queries, at least."""
    scores, lanes = Scores(code, kernel), code.isa.lanes
    tiled = tiled_band_width(scores)
    tile = Tile(6, tiled // lanes or (2 if code.isa.registers == 16 else 4), lanes, code.isa.float_dot)
    bands = dims.ceil_div(scores.steps, tile.columns)
    items = scores.batch * scores.heads * bands
    parts = dims.minimum(code.parts_for(kernel.operations // (4 * lanes)), items)
    scratch = [code.scratch(rows * tile.step_bytes) for rows in (scores.depth, CHUNK, 2 * scores.width)]
    steps, wide = code.size(scores.steps), TiledBand if tiled else Band
    with (
        amx.configured(code) if tiled else contextlib.nullcontext(),
        code.loop(*code.share(code.task, parts, items)) as item,
    ):
        batch, head, number = code.unravel(item, [scores.batch, scores.heads, bands])
        start = number * tile.columns
        for is_wide in _widths(code, scores.steps, start, tile, 1 if tiled else tile.columns - lanes + 1):
            if is_wide:
                wide(scores, tile, scratch, batch, head, code.minimum(start, steps - tile.columns), start).write()
                continue
            with code.loop(start, code.minimum(start + tile.columns, steps), lanes) as own:
                narrow = Tile(8, 1, lanes, tile.dot)
                Band(scores, narrow, scratch, batch, head, code.minimum(own, steps - lanes), own).write()
    return parts


def _widths(code: Frame, steps: Dim, start: Index, tile: Tile, least: int) -> Iterator[bool]:
    """Write a body for a whole band, and one for the last few vectors. A band of `least` queries slides back."""
    if dims.bounds(steps)[1] < tile.columns:
        yield False
    elif isinstance(steps, int) and not 0 < steps % tile.columns < least:
        yield True
    else:
        is_long = code.compare("sge", code.size(steps), tile.columns)
        yield from code.either(code.binary("and", is_long, code.compare("sge", code.size(steps) - start, least)))
