"""The template for attention on tensor cores. A warp holds its queries, scores and sums in registers throughout.

A lane is one of four in each of eight *quads*. Of a product's 16 by 8 results, a quad holds two rows, and a lane two
columns of those. That is also how a left operand is dealt out, so weights go into the second product where they are.

Features are taken in *chunks* of 32. Local memory holds two blocks, one being filled while the other is read, as the
vectors that the lanes read, in their order:

- Keys are `[chunks][keys][4]`, each of eight features.
- Values are `[chunks][keys / 16][2][quads][4]`, each of four keys by two features. Quad `q` has features from
  `8 * (q % 4) + 4 * (q // 4)`, so that neither reads nor writes meet in a bank.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ulna.backends.gpu_acc.codegen.dots import VECTOR
from ulna.backends.gpu_acc.codegen.elements import Lanes, is_aligned
from ulna.backends.gpu_acc.codegen.source import Index, KernelBuilder, Routine
from ulna.backends.gpu_acc.templates.attention.heads import Head, features_of, has_vectors
from ulna.backends.gpu_acc.templates.attention.softmax import Softmax, over_keys
from ulna.backends.gpu_acc.templates.schedules import BuildContext
from ulna.compiler.fusion.kernels import Kernel, View
from ulna.compiler.fusion.online_attention import AttentionKernel
from ulna.ir import dims
from ulna.ir.scalar.dtypes import FLOAT16

_WARP, _QUADS, _CHUNK, _HALVES = 32, 8, 32, 8
_PAIRINGS = "({} & 0xffff) | {} << 16", "{} >> 16 | ({} & 0xffff0000)"
"""Of two words, the lower halves and the upper ones."""


def suits(kernel: AttentionKernel) -> bool:
    views = kernel.queries, kernel.keys, kernel.values
    return all(each.buffer.dtype == FLOAT16 and has_vectors(each, _HALVES) for each in views)


def _chunks(kernel: AttentionKernel) -> tuple[int, int]:
    depth, width = features_of(kernel)
    return -(-depth // _CHUNK), -(-width // _CHUNK)


@dataclass(frozen=True)
class Warps:
    """The schedule in which a lane has an even number of `rows`, and a group's `warps` share a `block` of keys."""

    rows: int
    block: int
    warps: int

    @property
    def band(self) -> int:
        return self.rows * _QUADS * self.warps

    @property
    def group_size(self) -> int:
        return _WARP * self.warps

    def local_bytes(self, kernel: AttentionKernel) -> int:
        return 2 * 16 * sum(_chunks(kernel)) * self.block * VECTOR

    def registers(self, kernel: AttentionKernel) -> int:
        """Count those that hold queries, scores, sums and the next block."""
        deep, wide = _chunks(kernel)
        return self.rows * (4 * deep + self.block // 4 + 8 * wide) + self.local_bytes(kernel) // (8 * self.group_size)

    def routines(self, context: BuildContext, *kernels: Kernel) -> list[Routine]:
        (kernel,) = kernels
        assert isinstance(kernel, AttentionKernel)
        return [_Band(self, KernelBuilder(context.limits, kernel.target.buffer), kernel).routine()]

    def __repr__(self) -> str:
        return f"mma_halves {self.rows * _QUADS}x{self.block} in {self.band}x{self.block}"


class _Band:
    def __init__(self, schedule: Warps, code: KernelBuilder, kernel: AttentionKernel) -> None:
        self._schedule, self._code, self._kernel = schedule, code, kernel
        *front, steps, _ = kernel.space
        space = [*front, dims.ceil_div(steps, schedule.band), schedule.warps, _WARP]
        item, _ = code.begin(dims.product(space), 1, schedule.group_size, is_exact=True)
        batch, number, band, warp, self._lane = map(code.named, code.unravel(item, space))
        self._head, self._member = Head(code, kernel, batch, number, neighbours=2), code.named(self._lane % 4)
        top, is_ragged = (
            (band * schedule.warps + warp) * (schedule.rows * _QUADS),
            not is_aligned(schedule.band, [steps]),
        )
        numbers = (top + self._lane // 4 + row * _QUADS for row in range(schedule.rows))
        self._queries = [self._head.query(each, may_overhang=is_ragged) for each in numbers]
        self._first, self._stop = self._head.seen_by_group(self._queries)
        self._deep, self._wide = _chunks(kernel)
        self._chunk_vectors = schedule.block * VECTOR
        self._block_vectors = (self._deep + self._wide) * self._chunk_vectors
        self._memory = code.pooled("uint4", 2 * self._block_vectors)

    def routine(self) -> Routine:
        code, head, length = self._code, self._head, self._schedule.block
        start = code.named(self._first // 2 * 2)
        softmaxes = [Softmax(head, each, _HALVES * self._wide, is_fast=True) for each in self._queries]
        queries = [self._query_words(each.number) for each in self._queries]
        held = [code.let("uint4", 0) for _ in (*self._key_shares(), *self._value_shares() * 4)]
        with code.when(f"{start} < {self._stop}"):
            self._fetch(held, start)
            self._keep(held, 0)
        code.barrier()
        with over_keys(head, softmaxes, start, self._stop, length) as block:
            turn, has_next = code.named((block - start) // length % 2), f"{block} < {self._stop - length}"
            with code.when(has_next):
                self._fetch(held, block + length)
            scores = self._dots(queries, turn * self._block_vectors)
            keys = [self._member * 2 + (tile + each) for tile in range(0, length, 8) for each in range(2)]
            head.score(scores, self._queries, block, length, keys)
            for softmax, line in zip(softmaxes, scores, strict=True):
                softmax.weigh(line, self._over_quad("fmax({}, {})", softmax.highest(line)))
            self._add_values(softmaxes, scores, turn * self._block_vectors)
            with code.when(has_next):
                self._keep(held, (1 - turn) * self._block_vectors)
            code.barrier()
        for softmax in softmaxes:
            results = softmax.results(self._over_quad("{} + {}", softmax.total))
            for at in range(0, len(results), VECTOR):
                chunk, side = divmod(at // VECTOR, 2)
                column = self._member % 2 * 16 + self._member // 2 * VECTOR + (chunk * _CHUNK + side * _HALVES)
                head.store(results[at : at + VECTOR], softmax.query, column, may_overhang=head.width % _CHUNK != 0)
        return head.routine(self._schedule)

    def _over_quad(self, form: str, number: str) -> str:
        for distance in 1, 2:
            number = self._code.let("float", form.format(number, f"SHUFFLE_XOR({number}, {distance})"))
        return number

    # Products

    def _dots(self, queries: Sequence[Lanes], block: Index) -> list[Lanes]:
        dots = [[self._code.let("float", 0) for _ in range(self._schedule.block // 4)] for _ in queries]
        for chunk in range(self._deep):
            for tile in range(self._schedule.block // 8):
                right = self._read(block + (chunk * self._chunk_vectors + tile * _WARP))
                for word in 0, 2:
                    left = [each[chunk * VECTOR + word :][:2] for each in queries]
                    self._multiply([line[2 * tile : 2 * tile + 2] for line in dots], left, right[word : word + 2])
        return dots

    def _add_values(self, softmaxes: Sequence[Softmax], weights: Sequence[Lanes], block: Index) -> None:
        for tile in range(0, self._schedule.block // 8, 2):
            places = 2 * tile, 2 * tile + 2
            left = [[self._code.let("uint", f"HALF_PAIR({w[at]}, {w[at + 1]})") for at in places] for w in weights]
            for chunk in range(self._wide):
                start = block + (self._deep + chunk) * self._chunk_vectors
                right = [word for each in (tile, tile + 1) for word in self._read(start + each * _WARP)]
                for word in range(VECTOR):
                    sums = [each.sums[chunk * _HALVES + word :: VECTOR][:2] for each in softmaxes]
                    self._multiply(sums, left, right[2 * word : 2 * word + 2])

    def _multiply(self, sums: Sequence[Lanes], left: Sequence[Lanes], right: Lanes) -> None:
        """Add to two sums of each row the products of two words of that row."""
        for row in range(0, len(sums), 2):
            words = [each for pair in zip(left[row], left[row + 1], strict=True) for each in pair]
            self._code.do(f"MMA_HALVES({', '.join([*sums[row], *sums[row + 1], *words, *right])});")

    def _read(self, place: Index) -> Lanes:
        return _words(self._code.let("uint4", f"{self._memory}[{place + self._lane}]"))

    # Staging

    def _query_words(self, number: Index) -> Lanes:
        view = self._kernel.queries
        row = self._head.row(view, number)
        places = (self._member * _HALVES + chunk * _CHUNK for chunk in range(self._deep))
        return [word for at in places for word in _words(self._code.let("uint4", self._halves(view, row, at)))]

    def _halves(self, view: View, row: Index, at: Index) -> str:
        """Load eight features, or zeros if they are beyond the last."""
        load = f"*(global const uint4*)({self._code.argument(view.buffer)} + {row + at})"
        return load if view.shape[3] % _CHUNK == 0 else f"{at} < {view.shape[3]} ? {load} : (uint4)0"

    def _shares(self, count: int) -> list[tuple[Index, str]]:
        """List this work-item's places among so many, each with the condition that it exists."""
        size, own = self._schedule.group_size, self._code.local_id(0)
        return [(own + at, f"{own + at} < {count}" if at + size > count else "") for at in range(0, count, size)]

    def _key_shares(self) -> list[tuple[Index, str]]:
        return self._shares(self._deep * self._chunk_vectors)

    def _value_shares(self) -> list[tuple[Index, str]]:
        """Each is of four keys, and so of four vectors."""
        return self._shares(self._wide * self._chunk_vectors // 4)

    def _fetch(self, held: Lanes, block: Index) -> None:
        code, head, kernel, length, names = self._code, self._head, self._kernel, self._schedule.block, iter(held)

        def fetch(view: View, key: Index, at: Index) -> None:
            row = head.row(view, head.within(block + key, self._first, self._stop))
            code.do(f"{next(names)} = {self._halves(view, row, at)};")

        for place in self._each(self._key_shares()):
            chunk, key, part = code.unravel(place, [self._deep, length, VECTOR])
            fetch(kernel.keys, key, chunk * _CHUNK + part * _HALVES)
        for place in self._each(self._value_shares()):
            chunk, tile, part, pair = code.unravel(place, [self._wide, length // 16, VECTOR, 4])
            for each in 0, 1, 8, 9:
                fetch(kernel.values, tile * 16 + pair * 2 + each, chunk * _CHUNK + part * _HALVES)

    def _keep(self, held: Lanes, block: Index) -> None:
        code, names = self._code, iter(held)
        for place in self._each(self._key_shares()):
            code.do(f"{self._memory}[{block + place}] = {next(names)};")
        for place in self._each(self._value_shares()):
            keys = [_words(next(names)) for _ in range(4)]
            start = block + self._deep * self._chunk_vectors + place // 16 * (2 * _WARP) + place % 16
            for word in range(VECTOR):
                pairs = (form.format(keys[at][word], keys[at + 1][word]) for form in _PAIRINGS for at in (0, 2))
                code.do(f"{self._memory}[{start + word % 2 * _WARP + word // 2 * 16}] = (uint4)({', '.join(pairs)});")

    def _each(self, shares: Sequence[tuple[Index, str]]) -> Iterator[Index]:
        for place, exists in shares:
            with self._code.when(exists):
                yield self._code.named(place)


def _words(vector: str) -> Lanes:
    return [f"{vector}.s{lane}" for lane in range(VECTOR)]
