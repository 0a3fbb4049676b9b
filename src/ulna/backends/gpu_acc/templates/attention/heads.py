"""What all forms of attention share: where a head's rows lie, which keys a query sees, and what it scores for them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from ulna.backends.gpu_acc.codegen import elements
from ulna.backends.gpu_acc.codegen.arithmetic import lowered
from ulna.backends.gpu_acc.codegen.elements import Lanes, Point, is_aligned, load_run
from ulna.backends.gpu_acc.codegen.source import Index, KernelBuilder, Routine, all_of
from ulna.compiler.fusion.kernels import View, parts_of, product_leaf
from ulna.compiler.fusion.online_attention import AttentionKernel
from ulna.ir import dims
from ulna.ir.labels import label
from ulna.ir.scalar import Expr
from ulna.ir.scalar.dtypes import FLOAT16, FLOAT32


@dataclass(frozen=True)
class Query:
    """A query, which sees the keys from `first` up to `stop`. Unless it `is_real`, it repeats the last one."""

    number: Index
    is_real: str
    first: Index
    stop: Index


def features_of(kernel: AttentionKernel) -> tuple[int, int]:
    """Return the features of a key, and of a value."""
    depth, width = kernel.keys.shape[3], kernel.values.shape[3]
    assert isinstance(depth, int) and isinstance(width, int)
    return depth, width


def has_vectors(view: View, lanes: int) -> bool:
    """Say whether each row is made of whole, aligned vectors."""
    return is_aligned(lanes, [view.address.offset, *view.address.strides[:3], view.shape[3]])


class Head:
    """One head of one item of the batch. A work-item's keys come in aligned runs of so many `neighbours`."""

    def __init__(
        self, code: KernelBuilder, kernel: AttentionKernel, batch: Index, head: Index, neighbours: int = 1
    ) -> None:
        self._neighbours = neighbours
        self.code, self.kernel, self._batch, self._head = code, kernel, batch, head
        _, heads, self._steps, self.count = kernel.space
        self.depth, self.width = features_of(kernel)
        group = dims.exact_quotient(heads, kernel.keys.shape[1])
        assert isinstance(group, int)
        self._group, self._score = code.named(head // group), lowered(kernel.expr)

    def query(self, number: Index, *, may_overhang: bool) -> Query:
        code, count = self.code, self.code.size(self.count)
        is_real = f"{number} < {code.size(self._steps)}" if may_overhang else ""
        number = code.below(number, self._steps) if may_overhang else code.named(number)

        def end(expr: Expr) -> Index:
            if expr.op == "literal" and (expr.value <= 0 or isinstance(count, int)):
                return 0 if expr.value <= 0 else min(int(expr.value), int(str(count)))
            at = self.for_query(expr, number)
            return code.named(f"{at} < 0 ? 0 : {at} < {count} ? (int){at} : {count}")

        return Query(number, is_real, end(self.kernel.first), end(self.kernel.stop))

    def for_query(self, expr: Expr, number: Index) -> str:
        """Evaluate an expression that is the same for all keys."""
        return elements.evaluate(self.code, lowered(expr), Point([self._batch, self._head, number, 0]))[0]

    def seen_by_group(self, queries: Sequence[Query]) -> tuple[Index, Index]:
        """Return the least range that holds the keys of all the group's queries. It may use the pool."""
        code, indices = (
            self.code,
            (each for end in (self.kernel.first, self.kernel.stop) for each in parts_of(end, "index")),
        )
        if all(each.data.strides[2] == 0 for each in indices):
            return queries[0].first, queries[0].stop
        ends = code.pooled("int", 1)
        with code.when(f"{code.local_id(code.split_lane)} == 0"):
            code.assign([f"{ends}[0]", f"{ends}[1]"], [str(code.size(self.count)), "0"])
        code.barrier()
        for each in queries:
            with code.when(f"{each.first} < {each.stop}"):
                code.do(f"atomic_min({ends}, {each.first});")
                code.do(f"atomic_max({ends} + 1, {each.stop});")
        code.barrier()
        first, stop = code.named(f"{ends}[0]"), code.named(f"{ends}[1]")
        code.barrier()
        return first, stop

    def within(self, key: Index, first: Index, stop: Index) -> Index:
        """Return the nearest key in a range. The others may never have been written."""
        below = f"LEAST({key}, {stop - 1})"
        return self.code.named(below if first == 0 else f"GREATEST({below}, {first})")

    # Rows

    def row(self, view: View, number: Index) -> Index:
        """Return the address of a query, a key or a value."""
        head = self._head if view is self.kernel.queries else self._group
        return self.code.named(self.code.dot([self._batch, head, number, 0], view.address.strides, view.address.offset))

    def floats(self, view: View, row: Index, at: Index, lanes: int, *, may_overhang: bool) -> Lanes:
        """Load features from a multiple of `lanes`, with zeros for any beyond the last."""
        code, dtype, size = self.code, view.buffer.dtype, view.shape[3]
        if lanes > 1 and not has_vectors(view, lanes):
            return [self.floats(view, row, at + lane, 1, may_overhang=may_overhang)[0] for lane in range(lanes)]
        inside = code.below(at, size - lanes + 1) if may_overhang else at
        raw = load_run(code, code.argument(view.buffer), code.type_of(dtype), row + inside, lanes)
        form = "{}" if dtype == FLOAT32 else "FROM_HALF({})" if dtype == FLOAT16 else "as_float((uint){} << 16)"
        return [
            code.let("float", f"{at} < {size} ? {form.format(x)} : 0" if may_overhang else form.format(x)) for x in raw
        ]

    def store(self, values: Lanes, query: Query, at: Index, *, may_overhang: bool, when: str = "") -> None:
        """Store a query's results from a multiple of their number, leaving out any beyond the last."""
        code, target = self.code, self.kernel.target
        lanes = len(values) if is_aligned(len(values), [self.width]) else 1
        values = values if target.buffer.dtype == FLOAT32 else [f"TO_HALF({each})" for each in values]
        for lane in range(0, len(values), lanes):
            with code.when(all_of(when, query.is_real, f"{at + lane} < {self.width}" if may_overhang else "")):
                point = Point([self._batch, query.number, self._head, at + lane], lanes)
                elements.store(code, values[lane : lane + lanes], target, point)

    # Scores

    def score(
        self, dots: Sequence[Lanes], queries: Sequence[Query], block: Index, length: int, keys: Sequence[Index]
    ) -> None:
        """Turn each query's dot products into scores, which are minus infinity for the keys that it does not see.

        `keys` count from a `block` of this `length`.
        """
        code, lanes = self.code, self._neighbours if is_aligned(self._neighbours, [self.count]) else 1
        for (line, query), at in itertools.product(zip(dots, queries, strict=True), range(0, len(keys), lanes)):
            key = code.below(block + keys[at], self.count - lanes + 1)
            point = Point([self._batch, self._head, query.number, key], lanes)
            point.known[product_leaf(FLOAT32)] = line[at : at + lanes]
            scores = elements.evaluate(code, self._score, point)
            code.assign(line[at : at + lanes], scores * (lanes // len(scores)))
        # One branch for all, since a compiler would turn short ones into selections that every block pays for.
        edges = dict.fromkeys(f"({block} < {each.first}) | ({block} > {each.stop - length})" for each in queries)
        with code.when(" | ".join(edges)):
            for line, query in zip(dots, queries, strict=True):
                for dot, key in zip(line, keys, strict=True):
                    is_seen = all_of(f"{block + key} >= {query.first}", f"{block + key} < {query.stop}")
                    code.do(f"{dot} = ({is_seen}) ? {dot} : -INFINITY;")

    def routine(self, schedule: object) -> Routine:
        batch, heads, steps, count = self.kernel.space
        sizes = batch * heads, [steps, self.depth], count, self.width
        name = label("attention {} {} x {} x {} x {}, {}", self.kernel.queries.buffer.dtype, *sizes, repr(schedule))
        return self.code.routine(name, self.kernel)
