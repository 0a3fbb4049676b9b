"""The template for fused attention: two matrix products in one launch, whose scores stay in local memory.

A group takes a band of the rows of one matrix through every link, with a barrier after each:

| Link | A work-item takes |
|---|---|
| The scores | Tiles of a few slots by four keys, one after another |
| Each one between | Its share of one slot, as a split-K lane |
| The values | A chunk of the keys for one tile; then some results, whose parts it adds up |

A tile's slots are interleaved with those of the other tiles. Slots beyond the last row compute that row again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ulna.backends.gpu_acc.codegen.dots import VECTOR, dots_for
from ulna.backends.gpu_acc.codegen.elements import Lanes, is_aligned, load_run, widened
from ulna.backends.gpu_acc.codegen.source import Index, KernelBuilder, Routine
from ulna.backends.gpu_acc.templates.fused_products.bands import Band, Link
from ulna.backends.gpu_acc.templates.matmul.columns import Columns
from ulna.backends.gpu_acc.templates.matmul.rows import Rows
from ulna.backends.gpu_acc.templates.schedules import BuildContext
from ulna.compiler.fusion.kernels import Kernel, Product, parts_of
from ulna.compiler.fusion.products import as_matrices
from ulna.ir import dims
from ulna.ir.dims import Dim
from ulna.ir.labels import joined, label

_VALUE_ROWS = 4


@dataclass(frozen=True)
class FusedProducts:
    """The schedule of fused attention.

    A group is `slots` by `split_lanes`, and a tile of scores has `rows`. A dynamic width may be up to `longest`.
    """

    slots: int
    split_lanes: int
    rows: int
    longest: int = 0

    @property
    def group_size(self) -> int:
        return self.slots * self.split_lanes

    @property
    def value_rows(self) -> int:
        return min(self.slots, _VALUE_ROWS)

    def value_tiles(self, links: Sequence[Kernel]) -> int:
        """Count the tiles of the last product. There must be a work-item for each."""
        return self.slots // self.value_rows * -(-dims.bounds(links[-1].shape[-1])[1] // VECTOR)

    def local_bytes(self, links: Sequence[Kernel]) -> int:
        band = Band(links, self.slots, self.longest)
        totals = sum(fold.dtype.itemsize for link in links for fold in parts_of(link.expr, "fold"))
        return 16 * max(band.end, band.spare + self.group_size * self.value_rows) + totals * self.group_size

    def routines(self, context: BuildContext, *kernels: Kernel) -> list[Routine]:
        group = _Group(self, context, kernels)
        group.scores(kernels[0])
        for kernel in kernels[1:-1]:
            group.between(kernel)
        group.values(kernels[-1])
        first, last = kernels[0], kernels[-1]
        sizes = joined(" x ", [group.batches, [group.count, _product(first).depth], first.shape[-1], last.shape[-1]])
        return [group.code.routine(label("attention {}, {}", sizes, self), *kernels)]

    def __repr__(self) -> str:
        name = f"band of {self.slots} /{self.split_lanes} by {self.rows}"
        return f"{name} up to {self.longest}" if self.longest else name


def _product(link: Kernel) -> Product:
    assert link.product is not None
    return link.product


def matrices_of(link: Kernel) -> tuple[Dim, Dim]:
    """Return how many matrices a product has, and of how many rows."""
    right, rows = as_matrices(_product(link), link.shape)
    return dims.product(right.shape[:-2]), dims.product(rows)


class _Group:
    def __init__(self, schedule: FusedProducts, context: BuildContext, links: Sequence[Kernel]) -> None:
        self._schedule, self._context, self._links = schedule, context, links
        self.code = code = KernelBuilder(context.limits, links[-1].target.buffer)
        self.batches, self.count = matrices_of(links[0])
        space = [self.batches, dims.ceil_div(self.count, schedule.slots), schedule.slots]
        item, _ = code.begin(dims.product(space), schedule.split_lanes, schedule.slots, is_exact=True)
        self._batch, band, self._slot = (code.named(each) for each in code.unravel(item, space))
        self._top, self._local_id = code.named(band * schedule.slots), code.named(code.local_id(code.split_lane))
        self._is_ragged = not is_aligned(schedule.slots, [self.count])
        self._band = Band(links, schedule.slots, schedule.longest)
        for buffer, span in self._band.spans.items():
            code.keep_in_pool(buffer, *span)

    def scores(self, kernel: Kernel) -> None:
        code, schedule, product = self.code, self._schedule, _product(kernel)
        matrices, row_shape = as_matrices(product, kernel.shape)
        (dot,), link, keys = dots_for(product, matrices, code.limits), self._link(kernel), kernel.shape[-1]
        left = Rows(self._context, code, product, dot, matrices.shape[:-2], row_shape)
        right = Columns(self._context, code, matrices, dot, 1)
        down = schedule.slots // schedule.rows
        slots = [code.named(self._local_id % down + row * down) for row in range(schedule.rows)]
        rows = [left.row(self._batch, self._row_in_matrix(slot)) for slot in slots]
        first, step = self._local_id // down * VECTOR, schedule.group_size // down * VECTOR
        with code.loop(first, code.size(keys), step) as column:
            sums = [[code.let(dot.total, 0) for _ in range(VECTOR)] for _ in slots]
            for word, words in self._steps(product.depth, 0, 1, unroll=2 if schedule.rows > 2 else 4):
                places = left.places(word, words, 1)
                queries = [left.words(row, places) for row in rows]
                dot.accumulate(code, sums, queries, right.vectors(self._batch, word, words, column))
            for slot, line in zip(slots, sums, strict=True):
                link.finish(line, slot, column, may_overhang=not is_aligned(VECTOR, [keys]))
        code.barrier()

    def between(self, kernel: Kernel) -> None:
        self._link(kernel).write(self._slot)
        self.code.barrier()

    def values(self, kernel: Kernel) -> None:
        code, schedule, product = self.code, self._schedule, _product(kernel)
        matrices, _ = as_matrices(product, kernel.shape)
        (dot,), tiles = dots_for(product, matrices, code.limits), schedule.value_tiles(self._links)
        right = Columns(self._context, code, matrices, dot, 1)
        down = schedule.slots // schedule.value_rows
        across, chunks = tiles // down, min(schedule.group_size // tiles, -(-dims.bounds(product.depth)[1] // VECTOR))
        chunk, tile = code.named(self._local_id // tiles), code.named(self._local_id % tiles)
        slots = [code.named(tile // across + row * down) for row in range(schedule.value_rows)]
        column = code.named(tile % across * VECTOR)
        sums = [[code.let(dot.total, 0) for _ in range(VECTOR)] for _ in slots]
        is_busy = "" if chunks * tiles == schedule.group_size else f"{chunk} < {chunks}"
        with code.when(is_busy):
            for word, words in self._steps(product.depth, chunk, chunks, unroll=2):
                weights = [self._weights(product, slot, word, words) for slot in slots]
                dot.accumulate(code, sums, weights, right.vectors(self._batch, word, words, column))
        code.barrier()

        # The parts are [chunks][slots][across], and take the place of what they were made from.
        type_, start, results = f"{dot.total}{VECTOR}", self._band.spare, schedule.slots * across
        parts = code.pooled(type_, start + chunks * results)
        with code.when(is_busy):
            for row, line in enumerate(sums):
                code.do(f"{parts}[{start + chunk * results + row * tiles + tile}] = ({type_})({', '.join(line)});")
        code.barrier()
        with code.loop(self._local_id, results, schedule.group_size) as result:
            total, slot = code.let(type_, 0), code.named(result // across)
            with code.loop(0, chunks) as other:
                code.do(f"{total} += {parts}[{start + other * results + result}];")
            self._link(kernel).finish(
                [f"{total}.s{lane}" for lane in range(VECTOR)],
                slot,
                code.named(result % across * VECTOR),
                may_overhang=not is_aligned(VECTOR, kernel.shape[-1:]),
                when=f"{self._top + slot} < {code.size(self.count)}" if self._is_ragged else "",
            )

    def _steps(self, depth: Dim, chunk: Index, chunks: int, *, unroll: int) -> Iterator[tuple[Index, int]]:
        """Loops over a share of the whole vectors and then of the single words left, so that no load needs a guard."""
        code, whole = self.code, depth // VECTOR * VECTOR
        own, step = chunk * VECTOR, chunks * VECTOR
        if not is_aligned(step, [whole]):
            with code.loop(own, code.size(whole), step) as word:
                yield word, VECTOR
        elif whole != 0:  # all take as many steps, so the compiler knows how many
            with code.loop(0, code.size(whole), step, unroll=unroll) as word:
                yield code.named(word + own), VECTOR
        if whole != depth:
            with code.loop(code.size(whole) + chunk, code.size(depth), chunks) as word:
                yield word, 1

    def _weights(self, product: Product, slot: Index, word: Index, words: int) -> Lanes:
        code, buffer, offset = self.code, product.left.buffer, product.left.address.offset
        at, aligned = slot * self._band.pitches[buffer] + code.size(offset) + word, is_aligned(words, [offset])
        raw = load_run(code, code.argument(buffer), code.type_of(buffer.dtype), at, words, aligned=aligned)
        return widened(code, raw, buffer.dtype, product.op.zero_point)

    def _link(self, kernel: Kernel) -> Link:
        above = self._batch * self.code.size(self.count)
        return Link(self.code, kernel, self._band, lambda slot: above + self._row_in_matrix(slot))

    def _row_in_matrix(self, slot: Index) -> Index:
        return self.code.below(self._top + slot, self.count) if self._is_ragged else self._top + slot
