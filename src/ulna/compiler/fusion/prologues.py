"""Joins products with packed weights to their neighbours, so that a single row needs few launches.

A *prologue* is the kernel that computes a product's rows, such as a norm. A *gate* is a product of the same rows that
only the next product's epilogue reads, element by element, as in a gated linear unit.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ulna.compiler.fusion.kernels import Buffer, Kernel, Product, Program, as_view, count_parts, parts_of
from ulna.compiler.fusion.variation import varying_along_row
from ulna.ir import dims, ops

_LARGEST_PROLOGUE = 48
"""In parts. Every group of the product computes it again. A layer norm with a bias has under 30."""


@dataclass(frozen=True)
class PackedKernel(Kernel):
    """Stands in a program for its `links`: perhaps a prologue, perhaps a gate, and a product with packed weights.

    Only later links read what the earlier ones store. A prologue has the shape of the products' left operand.
    """

    links: tuple[Kernel, ...] = ()

    is_opaque = True

    @property
    def reads(self) -> list[Buffer]:
        inner = {link.target.buffer for link in self.links}
        return list(dict.fromkeys(buffer for link in self.links for buffer in link.reads if buffer not in inner))


def is_packed(kernel: Kernel) -> bool:
    return kernel.product is not None and isinstance(kernel.product.op, ops.PackedMatMul)


def with_packed_kernels(program: Program) -> Program:
    """Make a `PackedKernel` of each product with packed weights. Those that share a prologue each get a copy of it."""
    if not any(map(is_packed, program.kernels)):
        return program
    return replace(program, kernels=tuple(_with_prologues(_with_gates(program), program.outputs)))


def _joined(*links: Kernel) -> PackedKernel:
    sources = frozenset().union(*(link.sources for link in links))
    return PackedKernel(links[-1].target, links[-1].expr, sources, links=links)


def _with_gates(program: Program) -> list[Kernel]:
    uses = Counter([*program.outputs, *(each for k in program.kernels for each in (k.target.buffer, *k.reads))])
    kernels: list[Kernel] = []
    for kernel in program.kernels:
        last = kernels[-1] if kernels else None
        if not is_packed(kernel):
            kernels.append(kernel)
        elif isinstance(last, PackedKernel) and uses[last.target.buffer] == 2 and _is_gate(last.links, kernel):
            kernels[-1] = _joined(*last.links, kernel)
        else:
            kernels.append(_joined(kernel))
    return kernels


def _is_gate(links: Sequence[Kernel], kernel: Kernel) -> bool:
    gate, first, second = links[0], _product(links[0]), _product(kernel)
    loads = [as_view(part, kernel.shape) for part in parts_of(kernel.expr, "load") if part.data is gate.target.buffer]
    return len(links) == 1 and (first.op, first.left) == (second.op, second.left) and loads == [gate.target]


def _with_prologues(kernels: list[Kernel], outputs: Sequence[Buffer]) -> list[Kernel]:
    readers: defaultdict[Buffer, list[int]] = defaultdict(list)
    writers: defaultdict[Buffer, list[int]] = defaultdict(list)
    for position, kernel in enumerate(kernels):
        writers[kernel.target.buffer].append(position)
        for buffer in kernel.reads:
            readers[buffer].append(position)
    kept = dict(enumerate(kernels))
    for position, kernel in enumerate(kernels):
        rows = kernel.target.buffer
        if rows in outputs or len(writers[rows]) > 1 or not (readers[rows] and _is_prologue(kernel)):
            continue
        if any(later > position for buffer in kernel.reads for later in writers[buffer]):
            continue
        joined = {reader: found for reader in readers[rows] if (found := _after(kernel, kernels[reader]))}
        if len(joined) == len(readers[rows]):
            del kept[position]
            kept.update(joined)
    return list(kept.values())


def _is_prologue(kernel: Kernel) -> bool:
    """Tell whether a kernel is short, reads along its rows, and has no fold but those over one row."""
    if kernel.product or kernel.order or kernel.is_opaque or not (kernel.shape and kernel.target.is_whole):
        return False
    folds = list(parts_of(kernel.expr, "fold"))
    return (
        count_parts(kernel.expr) <= _LARGEST_PROLOGUE
        and all(part.data.strides[-1] in (0, 1) for part in parts_of(kernel.expr, "index"))
        and all(dims.product(fold.data.extents) == kernel.shape[-1] for fold in folds)
        and varying_along_row(kernel.expr).isdisjoint(folds)
    )


def _after(prologue: Kernel, reader: Kernel) -> PackedKernel | None:
    """Join a prologue to a reader that takes its rows as a left operand, and in no other way."""
    if not isinstance(reader, PackedKernel):
        return None
    rows, left = prologue.target.buffer, _product(reader.links[0]).left
    if left.buffer is not rows or not left.is_whole or left.shape[-1] != prologue.shape[-1]:
        return None
    if any(part.data is rows for link in reader.links for part in parts_of(link.expr, "load")):
        return None
    aligned, own = prologue.reshaped(left.shape), {rows: Buffer(rows.dtype, rows.size)}
    return _joined(*(link.moved(own) for link in (aligned, *reader.links))) if aligned else None


def _product(kernel: Kernel) -> Product:
    assert kernel.product is not None
    return kernel.product
