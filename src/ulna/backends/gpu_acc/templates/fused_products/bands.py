"""A band of the rows of fused attention's inner buffers, in local memory.

A *slot* is a row's place in the band. Each buffer is `[slots][pitch]`, where the pitch is an odd number of vectors of
four elements, which puts neighbouring slots in other banks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ulna.backends.gpu_acc.codegen.dots import VECTOR
from ulna.backends.gpu_acc.codegen.elements import Epilogue
from ulna.backends.gpu_acc.codegen.source import Index, KernelBuilder
from ulna.backends.gpu_acc.templates.loops import write_row
from ulna.compiler.fusion.affine import Affine
from ulna.compiler.fusion.kernels import Buffer, Kernel, View, index, is_fold, map_indices, parts_of
from ulna.ir import dims, scalar
from ulna.ir.dims import Dim
from ulna.ir.scalar import Expr


class Band:
    """Where the buffers lie, in 128-bit vectors. Rows of a dynamic width get room for `longest` elements."""

    def __init__(self, links: Sequence[Kernel], slots: int, longest: int) -> None:
        self._slots = slots
        self.pitches: dict[Buffer, int] = {}
        self.spans: dict[Buffer, tuple[int, int]] = {}
        self.end = 0
        for position, link in enumerate(links[:-1]):
            buffer, width = link.target.buffer, link.shape[-1]
            room = width if isinstance(width, int) else longest
            self.pitches[buffer] = pitch = (-(-room // VECTOR) | 1) * VECTOR
            spent = (each for each in links[:position] if _may_overwrite(link, each, links[position + 1 :]))
            if (earlier := next(spent, None)) is not None:
                self.spans[buffer] = self.spans[earlier.target.buffer]
            else:
                start, self.end = self.end, self.end + -(-slots * pitch * buffer.dtype.itemsize // 16)
                self.spans[buffer] = start, self.end
        last_read = (part.data for part in parts_of(links[-1].expr, "load"))
        self.spare = max((self.spans[each][1] for each in last_read if each in self.spans), default=0)
        """What lies from here on is free once the last product has been summed."""

    def with_slots(self, link: Kernel) -> Kernel:
        """Return the link with the slot as a new first axis, by which alone it finds a row of an inner buffer."""

        def widened(address: Affine) -> Affine:
            return replace(address, strides=(0, *address.strides))

        def in_band(buffer: Buffer, address: Affine) -> Affine:
            if buffer not in self.pitches:
                return address
            return replace(address, strides=(self.pitches[buffer], *[0] * (len(link.shape) - 1), address.strides[-1]))

        def read_band(part: Expr) -> Expr | None:
            if part.op != "load" or part.data not in self.pitches:
                return None
            return scalar.make("load", part.dtype, [index(in_band(part.data, part.args[0].data))], part.data)

        buffer = link.target.buffer
        target = View(buffer, (self._slots, *link.shape), in_band(buffer, widened(link.target.address)))
        return replace(link, target=target, expr=scalar.transform(map_indices(link.expr, widened), read_band))


def dynamic_widths(links: Sequence[Kernel]) -> list[Dim]:
    return list(dict.fromkeys(link.shape[-1] for link in links[:-1] if isinstance(link.shape[-1], dims.Formula)))


def _may_overwrite(link: Kernel, earlier: Kernel, later: Sequence[Kernel]) -> bool:
    """Say whether a link may store over an earlier result.

    It must be the last to read that, and once past its folds read only the element that it replaces.
    """
    buffer = earlier.target.buffer
    is_alike = (earlier.shape[-1], buffer.dtype) == (link.shape[-1], link.target.buffer.dtype)
    if not is_alike or buffer not in link.reads or any(buffer in each.reads for each in later):
        return False
    loads = (part for part in scalar.walk(link.expr, stop=is_fold) if part.op == "load" and part.data is buffer)
    return all((each.args[0].data.offset, each.args[0].data.strides[-1]) == (0, 1) for each in loads)


class Link(Epilogue):
    """A link's expression, whose rows are given as slots. `row_in` tells which of all the rows a slot holds."""

    def __init__(self, code: KernelBuilder, link: Kernel, band: Band, row_in: Callable[[Index], Index]) -> None:
        super().__init__(code, link)
        self._kernel, self._row_in = band.with_slots(self._kernel), row_in

    def write(self, slot: Index) -> None:
        """Compute and store the whole row of a link without a product."""
        write_row(self._code, self._kernel, self._coordinates(slot))

    def _coordinates(self, row: Index) -> list[Index]:
        outer = self._code.unravel(self._row_in(row), self._kernel.shape[1:-1])
        return [self._code.named(each) for each in (row, *outer)]
