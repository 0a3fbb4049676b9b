"""The loops, tasks and prefetching of a depthwise convolution. Its arithmetic is in `taps`.

A task is a band of output rows by a block of channels. It stages each input row once into a ring of as many rows as
the window has, which fits the first-level cache, so the inner loop meets no border and no conversion.
Memory is kept busy throughout: each row of outputs fetches what the next needs, a little with each tile.

That takes a pass over a band for each block. Narrow float pixels that no cache holds are read in place instead,
all channels at once, so that memory is read once and in order.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from functools import cached_property

import numpy as np

from ulna.backends.cpu_acc.codegen.arithmetic import storage_of
from ulna.backends.cpu_acc.codegen.epilogue import Epilogue
from ulna.backends.cpu_acc.codegen.frame import Frame, Routine, best_width, is_far, is_remote
from ulna.backends.cpu_acc.templates.depthwise.taps import InputRow, RowShape, choose_taps
from ulna.backends.cpu_acc.templates.matmul.blocking import MOST_PLANNED, teams_for
from ulna.compiler.arena import typical
from ulna.compiler.fusion.kernels import Kernel, Product, constant_buffer
from ulna.ir import dims, ops
from ulna.ir.dims import Dim
from ulna.ir.labels import Label, joined, label
from ulna.ir.scalar.dtypes import FLOAT32
from ulna.native.ir_builder import Index, Value

_RING_SHARE = 3 / 4
"""Of the first-level cache."""

_BLOCK_CHANNELS = 64
"""With more, a small plane would have too few blocks for many threads."""

_BAND_ROWS = 16
"""Each band stages its first rows again, and all of a band should stay in the second-level cache."""

_NARROW_CHANNELS = 128
"""With more, the pixels under a tile would crowd the first-level cache."""

_WIDE_PLANE = 40
"""In a narrower one, too many tiles meet the padding to gain by reading in place."""

_FEW_TAPS = 9
"""With more, an input is read often enough to repay its staging."""

_LEAD_BYTES = 4096
"""How far along a row that is read in place to fetch."""


def depthwise_of(code: Frame, kernel: Kernel, product: Product) -> Depthwise:
    return (_InPlace if _may_read_in_place(product, code.isa.lanes) else _Staged)(code, kernel, product)


def _may_read_in_place(product: Product, lanes: int) -> bool:
    assert isinstance(product.op, ops.Conv)
    view, channels, window = product.left, product.op.groups, product.op.window
    return (
        view.buffer.dtype == FLOAT32
        and is_remote(view.buffer)
        and view.address.strides[2] == channels
        and channels in range(lanes, _NARROW_CHANNELS + 1, lanes)
        and window.dilations[1] == 1
        and dims.bounds(view.shape[2])[1] >= _WIDE_PLANE
        and math.prod(window.size) <= _FEW_TAPS
    )


class Depthwise(ABC):
    def __init__(self, code: Frame, kernel: Kernel, product: Product) -> None:
        assert isinstance(product.op, ops.Conv)
        code.keep_as_written()
        self.code, self.input = code, product.left
        self.window, self.channels = product.op.window, product.op.groups
        self.taps = choose_taps(code, kernel, product)
        self.epilogue = Epilogue(code, self.taps.kernel)
        self.lanes, self.tile = self.taps.lanes, self.taps.tile
        self.block = self._choose_block()
        self.blocks = -(-self.channels // self.block)
        starts = np.minimum(np.arange(self.blocks) * self.block, self.channels - self.block)  # the last slides back
        self.weights = constant_buffer(self.taps.pack(starts[:, None] + np.arange(self.block)))

    @property
    def choices(self) -> tuple[Hashable, ...]:
        return self.taps.choices, self.epilogue.kernel, self.weights

    @property
    def cycles(self) -> Dim:
        outputs = self.input.shape[0] * dims.product(self.window.output) * self.channels
        return outputs * math.prod(self.window.size) // min(self.lanes, self.code.isa.lanes)

    @property
    @abstractmethod
    def pieces(self) -> Dim:
        """How many parts of an output row can be computed apart."""

    @abstractmethod
    def write(self, image: Index, rows: tuple[Index, Index], pieces: tuple[Index, Index]) -> None:
        """Compute a range of the pieces of a range of an image's rows."""

    def routine(self) -> Routine:
        code, images, (bands, groups) = self.code, self.input.shape[0], self._tasks()
        image, band, group = code.unravel_task(code.task, [images, bands, groups])
        self.write(image, code.share(band, bands, self.window.output[0]), code.share(group, groups, self.pieces))
        return Routine(self.name, code, images * bands * groups)

    @abstractmethod
    def _choose_block(self) -> int:
        """How many channels are taken at once."""

    @property
    def name(self) -> Label:
        window = label("{}/{}", joined("x", self.window.size), self.window.strides[0])
        return label("depthwise {} {} {}", self.input.buffer.dtype, window, [*self.window.output, self.channels])

    def _tasks(self) -> tuple[Dim, Dim]:
        """Count the tasks down a plane, and across it.

        Threads divide the rows of a large plane, and form teams for a small one, as the products round it do.
        """
        code, (height, width), images = self.code, self.window.output, self.input.shape[0]
        parts = dims.ceil_div(code.parts_for(self.cycles), dims.maximum(images, 1))
        least = dims.ceil_div(height, _BAND_ROWS * self.window.dilations[0])
        down = dims.minimum(dims.if_negative(parts - 2, least, dims.round_up(least, code.threads)), height)
        busy, bands = dims.minimum(parts, code.threads), down
        spare = dims.minimum(height * width - self.channels, height - dims.minimum(busy, MOST_PLANNED))
        if dims.bounds(spare)[0] < 0:
            enough = dims.ceil_div(busy, dims.maximum(self.pieces, 1))
            teams = dims.maximum(teams_for(height * width, self.channels, height, busy), enough)
            bands = dims.if_negative(spare, dims.minimum(dims.maximum(least, teams), height), down)
        return bands, dims.minimum(dims.ceil_div(parts, dims.maximum(bands, 1)), self.pieces)

    def _placed(self, x: Index, tile: list[Value]) -> Iterator[tuple[Index, Value]]:
        """Yield each output's position and sums. Any beyond the end of a row of dynamic width repeat its last.

        With a branch round those instead, LLVM would move their sums inside it, and compute them one at a time.
        """
        code, width, sums = self.code, self.window.output[1], tile[0]
        for i, each in enumerate(tile):
            if isinstance(width, int) or dims.bounds((width - 1) % self.tile)[0] >= i:
                sums = each
                yield x + i, sums
            else:
                is_inside = code.splat(code.compare("slt", x + i, code.size(width)), each.lanes)
                sums = code.select(is_inside, each, sums)
                yield code.minimum(x + i, code.size(width - 1)), sums

    def _convolve(self, rows: list[Value], packed_channel: Index, lane: Index, x: Index) -> list[Value]:
        return self.taps.convolve(rows, self.block, self.code.address(self.weights), packed_channel, lane, x)


class _Staged(Depthwise):
    @property
    def ring_rows(self) -> int:
        return (self.window.size[0] - 1) * self.window.dilations[0] + 1

    @cached_property
    def ring_width(self) -> Dim:
        overhang = 0 if isinstance(self.window.output[1], int) else -self.window.output[1] % self.tile
        return self.window.reach(1) + overhang * self.window.strides[1]

    def _choose_block(self) -> int:
        room = int(_RING_SHARE * self.code.isa.caches.first)
        fitting = room // (self.ring_rows * max(typical(self.taps.row_bytes(self.ring_width, self.lanes)), 1))
        most = max(_BLOCK_CHANNELS // self.lanes, 1)
        return best_width(self.channels, self.lanes, min(max(fitting, 16 // self.lanes, 1), most, 8))

    @property
    def pieces(self) -> Dim:
        return self.blocks

    def write(self, image: Index, rows: tuple[Index, Index], pieces: tuple[Index, Index]) -> None:
        code, window, (first, stop) = self.code, self.window, rows
        (height, width), stride = window.output, window.strides[0]
        ring = code.scratch(self.ring_rows * self.taps.row_bytes(self.ring_width, self.block))
        with code.loop(0, self.ring_rows) as row:
            self.taps.clear_margins(self._ring_row(ring, row), self._row_shape)
        with code.loop(*pieces) as block, code.loop(first, stop) as y:
            channel = code.minimum(block * self.block, self.channels - self.block)
            end = y * stride + self.ring_rows
            fresh = code.select(code.compare("eq", y, first), self.ring_rows, min(stride, self.ring_rows))
            coming = end - code.size(window.before[0])
            with code.loop(end - fresh, end) as row:
                self._stage(self._ring_row(ring, row), image, row - code.size(window.before[0]), channel, coming)
            under = [self._ring_row(ring, y * stride + tap * window.dilations[0]) for tap in range(window.size[0])]
            pixel = (image * code.size(height) + y) * code.size(width)
            with code.loop(0, self.block, self.lanes) as lane, code.loop(0, code.size(width), self.tile) as x:
                self._fetch_share(image, coming, pixel + code.size(width), channel, lane, x)
                if isinstance(width, int) and width % self.tile:
                    x = code.minimum(x, width - self.tile)
                for at, sums in self._placed(x, self._convolve(under, block * self.block + lane, lane, x)):
                    self.epilogue.finish(sums, pixel + at, channel + lane)

    def _fetch_share(self, image: Index, coming: Index, pixel: Index, channel: Index, lane: Index, x: Index) -> None:
        """A tile's part of the output row that starts at `pixel`, and of the last input row that this needs."""
        vectors, (down, across) = self.block // self.lanes, self.window.strides
        first = (lane // self.lanes * self.code.size(self.window.output[1]) + x) // vectors
        for i in range(-(-self.tile // vectors)):
            self.epilogue.prefetch(pixel + first + i, channel, self.block)
            for column in range(min(across, self.window.size[1])):
                self._fetch_input(image, coming + down - 1, (first + i) * across + column, channel)

    def _fetch_input(self, *corner: Index) -> None:
        view = self.input
        if is_far(view.buffer):
            self.code.fetch(view.buffer, self.code.dot(corner, view.address.strides, view.address.offset), self.block)

    def _ring_row(self, ring: Value, row: Index) -> Value:
        size = self.code.size(self.taps.row_bytes(self.ring_width, self.block))
        return self.code.offset(ring, "i8", row % self.ring_rows * size)

    @property
    def _row_shape(self) -> RowShape:
        before, width = self.window.before[1], self.ring_width
        start, stop = dims.minimum(before, width), dims.minimum(before + self.input.shape[2], width)
        return RowShape(width, start, stop, self.block)

    def _stage(self, row: Value, image: Index, y: Index, channel: Index, coming: Index) -> None:
        """Convert one input row into the ring.

        With a stride, staging takes longer than the tiles, so its rows share the fetching of the row `coming`.
        """
        code, view, shape, stride = self.code, self.input, self._row_shape, self.window.strides[0]

        def fetch(x: Index) -> None:
            if stride > 1:
                done = code.maximum(y + stride - coming, 0) * code.size(shape.stop - shape.start)
                self._fetch_input(image, coming, (done + x) // stride, channel)

        for is_real in code.either(code.compare("ult", y, code.size(view.shape[1]))):
            if is_real:
                at = code.dot([image, y, 0, channel], view.address.strides, view.address.offset)
                source = code.offset(code.address(view.buffer), storage_of(view.buffer.dtype), at)
                self.taps.stage(row, shape, InputRow(source, view.address.strides[2], fetch))
            else:
                self.taps.clear(row, shape)


class _InPlace(Depthwise):
    def _choose_block(self) -> int:
        return self.channels

    @property
    def name(self) -> Label:
        return label("{} in place", super().name)

    @property
    def pieces(self) -> Dim:
        return dims.ceil_div(self.window.output[1], self.tile)

    def write(self, image: Index, rows: tuple[Index, Index], pieces: tuple[Index, Index]) -> None:
        code, (height, width) = self.code, self.window.output
        with code.loop(*rows) as y, code.loop(*pieces) as tile:
            x = tile * self.tile
            if isinstance(width, int) and width % self.tile:
                x = code.minimum(x, width - self.tile)
            under, pixel = self._rows_under(image, y, x), (image * code.size(height) + y) * code.size(width)
            with code.loop(0, self.channels, self.lanes) as lane:
                self._fetch_share(image, y, x, pixel, lane)
                for at, sums in self._placed(x, self._convolve(under, lane, lane, 0)):
                    self.epilogue.finish(sums, pixel + at, lane)

    def _corner(self, y: Index, x: Index) -> tuple[Index, Index]:
        (down, across), (above, before) = self.window.strides, map(self.code.size, self.window.before)
        return y * down - above, x * across - before

    def _fetch_share(self, image: Index, y: Index, x: Index, pixel: Index, lane: Index) -> None:
        """A vector's part of a later tile: its outputs, and the input rows that the row above did not read."""
        view, window, (top, left) = self.input, self.window, self._corner(y, x)
        run = self.tile * window.strides[1]
        for tap in range(window.size[0])[-window.strides[0] :]:
            corner = [image, top + tap * window.dilations[0], left, lane * run + _LEAD_BYTES // 4]
            at = self.code.dot(corner, view.address.strides, view.address.offset)
            self.code.fetch(view.buffer, at, run * self.lanes)
        self.epilogue.prefetch(pixel + x + 2 * self.tile, lane * self.tile, self.tile * self.lanes)

    def _rows_under(self, image: Index, y: Index, x: Index) -> list[Value]:
        """Where each input row of a tile starts. One that runs over a side is copied, with zeros for the padding."""
        code, view, window, (top, left) = self.code, self.input, self.window, self._corner(y, x)
        taps, reach = window.size[0], (self.tile - 1) * window.strides[1] + window.size[1]
        zeros = code.address(constant_buffer(np.zeros(reach * self.channels, FLOAT32)))
        copies, table = code.scratch(4 * taps * reach * self.channels), code.stack("ptr", taps)
        height, width = map(code.size, view.shape[1:3])
        overhangs = code.binary("or", code.compare("slt", left, 0), code.compare("sgt", left + reach, width))
        with code.loop(0, taps) as tap:
            row = top + tap * window.dilations[0]
            at = code.dot([image, row, left, 0], view.address.strides, view.address.offset)
            source, is_real = code.offset(code.address(view.buffer), "float", at), code.compare("ult", row, height)
            code.store(code.select(is_real, source, zeros), table, tap)
            with code.when(code.binary("and", is_real, overhangs)):
                copy = code.offset(copies, "float", tap * (reach * self.channels))
                code.store(copy, table, tap)
                with code.loop(0, reach) as i:
                    origin = code.select(code.compare("ult", left + i, width), source, zeros)
                    for lane in range(0, self.channels, self.lanes):
                        at = i * self.channels + lane
                        code.store(code.load(origin, "float", at, self.lanes), copy, at)
        return [code.load(table, "ptr", tap) for tap in range(taps)]
