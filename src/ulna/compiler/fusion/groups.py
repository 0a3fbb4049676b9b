"""Joins kernels into *groups*, which a backend takes a band at a time, so that what passes between them stays in cache.

A group is a chain, in which each link feeds later ones, or a set of siblings that fill parts of one buffer.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ulna.compiler.fusion.affine import row_major
from ulna.compiler.fusion.kernels import Buffer, Kernel, Product, Program, View, parts_of
from ulna.compiler.fusion.products import is_pointwise
from ulna.ir import dims
from ulna.ir.dims import Dim

_MOST_LINKS, _MOST_SIBLINGS, _MOST_PRODUCTS = 16, 32, 3
"""A group is compiled as one function, in a time that grows faster than its length."""


@dataclass(frozen=True)
class Group(Kernel):
    """Stands in a program for all its `links`, none of which is ordered. It has the expression and product of the last.

    A link's rows are numbered in order over all its axes but the last. One that does not write the group's target fills
    an *inner* buffer, row after row. Only later links read that, never as a right operand, and for their row `r` they
    read only its row `r`. The one exception is the link at `halo`: a convolution that reads the link before it through
    a window. No link from there on reads anything else that an earlier one made.
    """

    links: tuple[Kernel, ...] = field(kw_only=True)
    halo: int | None = field(default=None, kw_only=True)

    is_opaque = True

    @property
    def inner(self) -> list[Buffer]:
        return [link.target.buffer for link in self.links if link.target.buffer is not self.target.buffer]

    @property
    def products(self) -> list[Product]:
        return [link.product for link in self.links if link.product is not None]

    @property
    def reads(self) -> list[Buffer]:
        """The buffers that it reads. Inner ones are left out, so no memory is planned for them."""
        inner = set(self.inner)
        return list(dict.fromkeys(buffer for link in self.links for buffer in link.reads if buffer not in inner))

    @property
    def operations(self) -> Dim:
        """The arithmetic of its links. If it has products, only theirs counts, as for any kernel."""
        return sum(link.operations for link in self.links if link.product or not self.products)

    @property
    def overhead(self) -> Dim:
        return 0 if self.products else sum(link.overhead for link in self.links)

    @property
    def bytes(self) -> Dim:
        inner = set(self.inner)
        passed = (each for link in self.links for each in (link.target.buffer, *link.reads) if each in inner)
        return dims.maximum(sum(link.bytes for link in self.links) - sum(each.bytes for each in passed), 0)

    @property
    def product_type(self) -> str | None:
        return next((link.product_type for link in reversed(self.links) if link.product), None)


def _joined(links: Sequence[Kernel], target: View, halo: int | None = None) -> Group:
    last, sources = links[-1], links[0].sources.union(*(link.sources for link in links))
    return Group(target, last.expr, sources, last.product, links=tuple(links), halo=halo)


def with_siblings(program: Program, may_join: Callable[[Kernel], bool]) -> Program:
    """Group the neighbouring kernels that fill one buffer, such as those of a concatenation."""
    kernels: list[Kernel] = []
    for buffer, neighbours in itertools.groupby(program.kernels, key=lambda kernel: kernel.target.buffer):
        writers, whole = list(neighbours), View(buffer, (buffer.size,), row_major((buffer.size,)))
        runs = itertools.groupby(writers, key=lambda each: len(writers) > 1 and _is_plain(each) and may_join(each))
        for is_joined, run in runs:
            parts, size = list(run), _MOST_SIBLINGS if is_joined else 1
            pieces = (parts[start : start + size] for start in range(0, len(parts), size))
            kernels += (piece[0] if len(piece) == 1 else _joined(piece, whole) for piece in pieces)
    return replace(program, kernels=tuple(kernels))


def with_chains(program: Program, may_start: Callable[[Kernel], bool], is_wanted: Callable[[Group], bool]) -> Program:
    """Group the longest wanted chain from each kernel.

    It takes the place of its last link, so any other kernel that lay among the links comes first.
    """
    finder, kept = _Finder(program), dict(enumerate(program.kernels))
    for start, kernel in enumerate(program.kernels):
        if kept.get(start) is not kernel or not (_is_plain(kernel) and may_start(kernel)):
            continue
        for positions, group in reversed([*finder.chains_from(start)]):
            if all(kept.get(each) is program.kernels[each] for each in positions) and is_wanted(group):
                for position in positions:
                    del kept[position]
                kept[positions[-1]] = group
                break
    return replace(program, kernels=tuple(kept[position] for position in sorted(kept)))


def _is_plain(kernel: Kernel) -> bool:
    return not kernel.is_opaque and kernel.order is None


class _Finder:
    def __init__(self, program: Program) -> None:
        self._kernels, self._outputs = program.kernels, set(program.outputs)
        self._writers = Counter(kernel.target.buffer for kernel in program.kernels)
        self._last_writers = {kernel.target.buffer: position for position, kernel in enumerate(program.kernels)}
        self._reads = [kernel.reads for kernel in program.kernels]
        self._readers: defaultdict[Buffer, set[int]] = defaultdict(set)
        for position, reads in enumerate(self._reads):
            for buffer in reads:
                self._readers[buffer].add(position)

    def chains_from(self, start: int) -> Iterator[tuple[list[int], Group]]:
        """Yield each chain that starts there, with its links' positions, the shortest first."""
        link, halo = self._kernels[start], None
        links, widths, waiting = {start: link}, dict[Buffer, Dim](), set[int]()
        while len(links) < _MOST_LINKS and self._may_be_inner(link):
            widths[link.target.buffer] = link.shape[-1]
            waiting |= self._readers[link.target.buffer]
            waiting.remove(position := min(waiting))
            reader = self._kernels[position]
            if halo is None and not waiting and _reads_through_a_window(reader, link, widths):
                link, halo, widths = reader, len(links), {}
            elif (found := _in_rows(reader, dims.product(link.shape[:-1]))) and _keeps_to_its_row(found, widths):
                link = found
            else:
                return
            links[position] = link
            if sum(each.product is not None for each in links.values()) > _MOST_PRODUCTS or self._is_overtaken(links):
                return
            if not waiting:
                yield [*links], _joined([*links.values()], link.target, halo)

    def _may_be_inner(self, link: Kernel) -> bool:
        buffer = link.target.buffer
        is_private = buffer not in self._outputs and self._writers[buffer] == 1 and buffer in self._readers
        return is_private and bool(link.shape) and link.target.is_whole

    def _is_overtaken(self, links: dict[int, Kernel]) -> bool:
        """Tell whether an update in place would change what a link reads, if that link waited for the last."""
        last = max(links)
        updated = ((at, each) for at in links for each in self._reads[at] if self._last_writers.get(each, -1) > at)
        return any(self._kernels[later].target.buffer is each for at, each in updated for later in range(at, last))


def _reads_through_a_window(kernel: Kernel, before: Kernel, widths: dict[Buffer, Dim]) -> bool:
    product = kernel.product
    if product is None or is_pointwise(product) or not _is_plain(kernel):
        return False
    others = [product.right.buffer, *(part.data for part in parts_of(kernel.expr, "load"))]
    is_fed = product.left.buffer is before.target.buffer and product.left.shape[-1] == before.shape[-1]
    return is_fed and product.left.is_whole and widths.keys().isdisjoint(others)


def _in_rows(kernel: Kernel, rows: Dim) -> Kernel | None:
    """The kernel over a space of so many rows. One that gives a number for each, such as a sum, may lack an axis."""
    if not _is_plain(kernel):
        return None
    if kernel.shape and dims.product(kernel.shape[:-1]) == rows:
        return kernel
    return kernel.reshaped((*kernel.shape, 1)) if not kernel.product and dims.product(kernel.shape) == rows else None


def _keeps_to_its_row(kernel: Kernel, widths: dict[Buffer, Dim]) -> bool:
    """An address that moves a row with each row stays inside it, or the first or last row would leave the buffer."""
    product, loads = kernel.product, [part for part in parts_of(kernel.expr, "load") if part.data in widths]
    if any(load.args[0].op != "index" for load in loads):
        return False
    if product is not None and (product.right.buffer in widths or not is_pointwise(product)):
        return False
    reads = [(load.data, load.args[0].data) for load in loads]
    if product is not None and product.left.buffer in widths:
        reads.append((product.left.buffer, product.left.address))
    return all(
        address.strides[:-1] == row_major((*kernel.shape[:-1], widths[buffer])).strides[:-1]
        for buffer, address in reads
    )
