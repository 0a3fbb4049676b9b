"""The template for a group, which takes one band after another through the templates of all its links.

A link's rows are cut into *batches*, such as images or matrices, and those into *lines*: an image's rows of pixels if a
depthwise layer needs them whole, and otherwise single rows. A task is a range of one batch's lines. Scratch holds one
band of each inner buffer. Where a window reaches into the band before, those lines, the *halo*, are carried over.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Hashable

from ulna.backends.cpu_acc.codegen.frame import CACHE_LINE, Frame, Routine, Template
from ulna.backends.cpu_acc.target import amx
from ulna.backends.cpu_acc.templates.depthwise.loops import Depthwise, depthwise_of
from ulna.backends.cpu_acc.templates.depthwise.taps import suits_depthwise
from ulna.backends.cpu_acc.templates.groups.choice import ATTENTION_ROWS
from ulna.backends.cpu_acc.templates.loops import loop_cycles, write_rows
from ulna.backends.cpu_acc.templates.matmul.blocking import Block
from ulna.backends.cpu_acc.templates.matmul.gemm import Gemm, Visit
from ulna.backends.cpu_acc.templates.matmul.tiled import gemm_of
from ulna.compiler.fusion.groups import Group
from ulna.compiler.fusion.kernels import Buffer, Kernel
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.ir.labels import Label, joined, label
from ulna.native.ir_builder import Index, Value

_CACHE_SHARE = 2
"""The inner buffers' bands take this part of the second-level cache."""

_SIBLING_BYTES = 64 * 1024
"""Of the target, in a band of siblings. They prefetch as far ahead."""

_LEAST_HALOS = 3
"""A depthwise layer stages the halo again for each band, so a band is this many times as tall, even if it spills."""

_TASK_LINES, _TASK_ROWS = 16, 64
"""A task computes its halo, or packs its panels, for itself. So it is shorter only if a thread would be idle."""

_MOST_TASK_CYCLES = 2**26
"""A run can be interrupted only between tasks."""

Range = tuple[Index, Index]


def group_template(code: Frame, group: Group) -> Template:
    bands = _Bands(code, group)
    return Template((group.halo, *(link.choices for link in bands.links)), bands.routine)


class _Link:
    """One of a group's kernels, with its template."""

    def __init__(self, code: Frame, kernel: Kernel) -> None:
        self.code, self.kernel, product = code, kernel, kernel.product
        self.rows = dims.product(kernel.shape[:-1])
        self.template: Depthwise | Gemm | None = None
        if product:
            self.template = (depthwise_of if suits_depthwise(product) else gemm_of)(code, kernel, product)

    @property
    def choices(self) -> Hashable:
        return self.template.choices if self.template else self.kernel

    @property
    def name(self) -> Label:
        return self.template.name if self.template else self.kernel.label

    @property
    def cycles(self) -> Dim:
        return self.template.cycles if self.template else loop_cycles(self.code, [self.kernel])


class _Bands:
    def __init__(self, code: Frame, group: Group) -> None:
        self.code, self.halo = code, group.halo
        # With no size, they count as near, and are not prefetched.
        near = {each: Buffer(each.dtype, 0) for each in group.inner}
        self.links = [_Link(code, link.moved(near) if near else link.coalesced()) for link in group.links]
        self.inner = self.links[: len(near)]
        self.gemms = [link.template for link in self.links if isinstance(link.template, Gemm)]
        self.depthwise = next((link.template for link in self.links if isinstance(link.template, Depthwise)), None)
        self.is_attention = any(gemm.packed is None for gemm in self.gemms)
        self.target = group.target.buffer

        self.batches = self.gemms[0].batches if self.gemms else 1
        self.planes: list[tuple[Dim, Dim]]
        """For each link, the lines of a batch and the rows of a line."""
        if self.depthwise:
            (self.batches, *before, _), after = self.depthwise.input.shape, self.depthwise.window.output
            planes = (before if i < (self.halo or 0) else after for i in range(len(self.links)))
            self.planes = [(height, width) for height, width in planes]
        else:
            self.planes = [(self.gemms[0].count if self.gemms else link.rows, 1) for link in self.links]
        self.lines = self.planes[-1][0]
        if not near:
            self.lines = dims.maximum(self.target.bytes // CACHE_LINE, 1)

    def routine(self) -> Routine:
        code, unit = self.code, 1 if self.depthwise else math.lcm(*(gemm.tile.rows for gemm in self.gemms))
        for link, (_, width) in zip(self.links, self.planes, strict=True):
            if self.depthwise and isinstance(link.template, Gemm):
                link.template.is_ragged = width % link.template.tile.rows != 0
        units = dims.ceil_div(self.lines, unit)
        self.band = dims.minimum(dims.maximum(self._band_lines() // unit, 1), dims.maximum(units, 1)) * unit
        shares = dims.minimum(self._shares(), units)
        batch, share = code.unravel_task(code.task, [self.batches, shares])
        start, end = (each * unit for each in code.share(share, shares, units))
        end = code.minimum(end, code.size(self.lines))
        length = code.size(self.band)
        if self.depthwise:  # equal bands, since a short one repeats as much of the halo's staging
            count = (end - start + length - 1) // length
            length = (end - start + count - 1) // count
        held = [code.value(0), code.value(0)]
        with contextlib.ExitStack() as stack:
            for gemm in self.gemms:
                stack.enter_context(gemm.prepared())
            number = stack.enter_context(code.loop(0, (end - start + length - 1) // length, carry=held))
            first = start + number * length
            visit = Visit(code.compare("eq", number, 0), code.compare("sle", end - start, length))
            self._write_band(batch, (first, code.minimum(first + length, end)), held, visit)
        return Routine(self._name, code, self.batches * shares)

    @property
    def _name(self) -> Label:
        if self.is_attention:
            return label("attention {} x {}", self.gemms[0].sizes, self.gemms[-1].columns)
        return joined(" > " if self.inner else " + ", (link.name for link in self.links))

    def _line_bytes(self, number: int) -> Dim:
        target = self.links[number].kernel.target
        return self.planes[number][1] * target.shape[-1] * target.buffer.dtype.itemsize

    def _band_lines(self) -> Dim:
        if not self.inner:
            return _SIBLING_BYTES // CACHE_LINE
        if not self.depthwise:
            return ATTENTION_ROWS if self.is_attention else self.gemms[0].block_rows
        halo, stride = self.halo or 0, self.depthwise.window.strides[0]
        size = sum(self._line_bytes(i) * (stride if i < halo else 1) for i in range(len(self.inner)))
        least = max(_LEAST_HALOS * (self._reach - stride) // stride, 2)
        return dims.maximum(self.code.isa.caches.second // _CACHE_SHARE // dims.maximum(size, 1), least)

    @property
    def _reach(self) -> int:
        assert self.depthwise is not None
        return (self.depthwise.window.size[0] - 1) * self.depthwise.window.dilations[0] + 1

    def _shares(self) -> Dim:
        """Count the tasks that share the lines of one batch."""
        code, batches = self.code, dims.maximum(self.batches, 1)
        cycles = sum(link.cycles for link in self.links)
        least = dims.ceil_div(code.threads, batches)
        most = dims.maximum(self.lines // (_TASK_LINES if self.depthwise else _TASK_ROWS) // least, 1) * least
        shares = dims.minimum(dims.ceil_div(code.parts_for(cycles), batches), most)
        return shares * (cycles // (_MOST_TASK_CYCLES * batches * shares) + 1)

    def _write_band(self, batch: Index, band: Range, held: list[Value], visit: Visit) -> None:
        """Take a band through the links. `held` is the range of lines that those before the halo left in scratch."""
        code, halo = self.code, self.halo or 0
        needed, capacity = self._under(band) if halo else (band, self.band)
        fresh = code.maximum(needed[0], held[1]) if halo else needed[0]
        for number in range(len(self.links)):
            (first, stop), most = (needed, capacity) if number < halo else (band, self.band)
            if number < len(self.inner):
                room = self._keep_in_scratch(number, batch, first, most)
                if number == halo - 1:
                    self._carry(room, self._line_bytes(number), first - held[0], fresh - first)
            if number < halo:
                with code.when(code.compare("sgt", (stop - fresh) * code.size(self.planes[0][1]), 0)):
                    self._write_lines(number, batch, (fresh, stop), most, visit)
            else:
                self._write_lines(number, batch, (first, stop), most, visit)
        held[:] = map(code.value, needed)

    def _under(self, band: Range) -> tuple[Range, Dim]:
        """Return the lines that the windows of a band reach, and the most that those can be."""
        assert self.depthwise is not None
        code, window = self.code, self.depthwise.window
        stride, reach = window.strides[0], self._reach
        first, stop = (
            code.minimum(code.maximum(line - code.size(window.before[0]), 0), code.size(self.planes[0][0]))
            for line in (band[0] * stride, (band[1] - 1) * stride + reach)
        )
        return (first, stop), (self.band - 1) * stride + reach

    def _keep_in_scratch(self, number: int, batch: Index, first: Index, capacity: Dim) -> Value:
        """Make room for a band of a link's target. AMX may read a tile's rows beyond either end."""
        code, target, size = self.code, self.links[number].kernel.target, self._line_bytes(number)
        is_tiled = any(gemm.tile.dot.is_tiled for gemm in self.gemms)
        margin = is_tiled * amx.SIDE * dims.round_up(target.shape[-1] * target.buffer.dtype.itemsize, 2)
        room = code.offset(code.scratch(capacity * size + 2 * margin), "i8", code.size(margin))
        above = batch * code.size(self.planes[number][0]) + first
        code.keep_at(target.buffer, code.offset(room, "i8", 0 - above * code.size(size)))
        return room

    def _carry(self, room: Value, line_bytes: Dim, source: Index, count: Index) -> None:
        """Move so many lines to the start of a band."""
        code = self.code
        size = code.size(line_bytes)
        start, length = code.offset(room, "i8", source * size), code.value(count * size)
        code.call("llvm.memmove.p0.p0.i64", "void", 1, room, start, length, code.constant(0, "i1"))

    def _write_lines(self, number: int, batch: Index, lines: Range, capacity: Dim, visit: Visit) -> None:
        code = self.code
        with code.subroutine(batch, *lines, visit.is_first, visit.is_only) as (batch, first, stop, *flags):
            code.is_hand_tuned &= self.links[number].template is not None
            self._write_link(number, batch, (first, stop), capacity, Visit(*map(code.value, flags)))

    def _write_link(self, number: int, batch: Index, lines: Range, capacity: Dim, visit: Visit) -> None:
        code, link, (height, width) = self.code, self.links[number], self.planes[number]
        template = link.template
        if isinstance(template, Depthwise):
            template.write(batch, lines, (0, code.size(template.pieces)))
            return
        if not self.inner:
            first, stop = (code.scaled(line, link.rows, self.lines) for line in lines)
            write_rows(code, link.kernel, first, stop, lead=_SIBLING_BYTES)
            return
        above = 0 if template and not self.depthwise else batch * code.size(height)
        first, stop = ((above + line) * code.size(width) for line in lines)
        if template is None:
            write_rows(code, link.kernel, first, stop)
            return
        capacity = dims.round_up(capacity * width, template.tile.rows)
        block = Block(first, stop, capacity, (0, code.size(template.panels)))
        template.block(0 if self.depthwise else batch, block, visit)
