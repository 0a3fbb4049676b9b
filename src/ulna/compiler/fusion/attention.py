"""Finds pairs of matrix products with nothing between them but work on single rows, as in attention.

What passes between them need never be stored whole: a backend can take a few rows from one end to the other.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ulna.compiler.fusion.affine import row_major
from ulna.compiler.fusion.kernels import Buffer, Kernel, Product, Program, parts_of
from ulna.compiler.fusion.products import as_matrices
from ulna.ir import dims, ops
from ulna.ir.dims import Dim
from ulna.layers.nn.attention import LARGEST_HEAD

_MOST_LINKS = 16
"""Fused attention is compiled as one function, in a time that grows faster than its length."""


@dataclass(frozen=True)
class FusedAttention(Kernel):
    """Stands in a program for all its `links`, and has the target, expression and product of the last.

    The first and the last link are matrix products, of as many matrices with as many rows. Those between them have
    no product and no order. Every link has the same rows, numbered in order over all its axes but the last.

    Each link but the last fills an *inner* buffer, row after row. Only later links read it, never as a right operand,
    and for their row `r` they read only its row `r`.
    """

    links: tuple[Kernel, ...] = field(kw_only=True)

    @property
    def reads(self) -> list[Buffer]:
        """The buffers that it reads. Inner ones are left out, so no memory is planned for them."""
        inner = {link.target.buffer for link in self.links[:-1]}
        return list(dict.fromkeys(buffer for link in self.links for buffer in link.reads if buffer not in inner))

    @property
    def operations(self) -> Dim:
        """The arithmetic of its products alone, as for any kernel that has one."""
        return self.links[0].operations + self.links[-1].operations

    @property
    def products(self) -> list[Product]:
        return [link.product for link in self.links if link.product is not None]

    @property
    def is_like_attention(self) -> bool:
        """Whether its right operands are computed, and narrow. Constant weights are better read once by many rows."""
        scores, values = self.products
        return (
            scores.right.buffer.array is None
            and values.right.buffer.array is None
            and all(dims.bounds(size)[1] <= LARGEST_HEAD for size in (scores.depth, self.shape[-1]))
        )


def with_fused_attention(program: Program, is_wanted: Callable[[FusedAttention], bool]) -> Program:
    """Fuse each wanted run of kernels. It takes the place of its last, so any other that lay among them comes first."""
    finder = _Finder(program)
    kept = dict(enumerate(program.kernels))
    claimed: set[int] = set()
    for start in range(len(program.kernels)):
        links = finder.links_from(start)
        if links is None or not claimed.isdisjoint(links):
            continue
        attention = _joined(list(links.values()))
        if is_wanted(attention):
            claimed.update(links)
            for position in links:
                del kept[position]
            kept[max(links)] = attention
    return replace(program, kernels=tuple(kept[position] for position in sorted(kept)))


def _joined(links: Sequence[Kernel]) -> FusedAttention:
    last, sources = links[-1], links[0].sources.union(*(link.sources for link in links))
    return FusedAttention(last.target, last.expr, sources, last.product, links=tuple(links))


class _Finder:
    def __init__(self, program: Program) -> None:
        self._kernels, self._outputs = program.kernels, set(program.outputs)
        self._writers = Counter(kernel.target.buffer for kernel in program.kernels)
        self._readers: defaultdict[Buffer, set[int]] = defaultdict(set)
        for position, kernel in enumerate(program.kernels):
            for buffer in kernel.reads:
                self._readers[buffer].add(position)

    def links_from(self, start: int) -> dict[int, Kernel] | None:
        """Find the kernels that could be fused from there on, by their positions, or return None."""
        first = link = self._kernels[start]
        matrices = _matrices(first)
        if matrices is None:
            return None
        links = {start: first}
        widths: dict[Buffer, Dim] = {}
        waiting: set[int] = set()
        while link is first or link.product is None:
            buffer = link.target.buffer
            is_inner = buffer not in self._outputs and self._writers[buffer] == 1 and link.target.is_whole
            if not is_inner or len(links) == _MOST_LINKS:
                return None
            widths[buffer] = link.shape[-1]
            waiting |= self._readers[buffer]
            position = min(waiting)
            waiting.remove(position)
            reader = _in_rows(self._kernels[position], dims.product(matrices))
            if reader is None or reader.order or not _keeps_to_its_row(reader, widths):
                return None
            link = links[position] = reader
        is_fed = link.product.left.buffer in widths and link.product.right.buffer not in widths
        return links if is_fed and not waiting and _matrices(link) == matrices else None


def _matrices(kernel: Kernel) -> tuple[Dim, Dim] | None:
    """How many right operands a matrix product has, and how many rows meet each."""
    if kernel.product is None or not isinstance(kernel.product.op, ops.MatMul):
        return None
    right, rows = as_matrices(kernel.product, kernel.shape)
    return dims.product(right.shape[:-2]), dims.product(rows)


def _in_rows(kernel: Kernel, rows: Dim) -> Kernel | None:
    """The kernel over a space of so many rows. One that gives a number for each, such as a sum, may lack an axis."""
    if kernel.is_opaque:
        return None
    if kernel.shape and dims.product(kernel.shape[:-1]) == rows:
        return kernel
    if kernel.product is None and kernel.order is None and dims.product(kernel.shape) == rows:
        return kernel.reshaped((*kernel.shape, 1))
    return None


def _keeps_to_its_row(kernel: Kernel, widths: dict[Buffer, Dim]) -> bool:
    """An address that moves a row with each row stays inside it, or the first or last row would leave the buffer."""
    loads = [part for part in parts_of(kernel.expr, "load") if part.data in widths]
    if any(load.args[0].op != "index" for load in loads):
        return False
    reads = [(load.data, load.args[0].data) for load in loads]
    if kernel.product is not None and kernel.product.left.buffer in widths:
        reads.append((kernel.product.left.buffer, kernel.product.left.address))
    return all(
        address.strides[:-1] == row_major((*kernel.shape[:-1], widths[buffer])).strides[:-1]
        for buffer, address in reads
    )
