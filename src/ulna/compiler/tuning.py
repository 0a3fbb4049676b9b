"""Hands a backend all of its partitions to tune at once, so that one time limit covers the whole model."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING

from ulna.backend import Partition, Tunable, TunedLayer, TuningSizes
from ulna.compiler.arena import typical
from ulna.ir import dims
from ulna.ir.dims import Sizes, Symbol
from ulna.ir.graph import Graph

if TYPE_CHECKING:
    from ulna.compiler.assignment import Assignment

DEFAULT_SECONDS = 120


@dataclass
class Tuning:
    """The time that is left for tuning a model, which all its variants share."""

    seconds: float = DEFAULT_SECONDS
    show_progress: Callable[[float], None] = lambda share: None

    def run(self, assignment: Assignment, given: Mapping[Symbol, int]) -> list[TunedLayer]:
        work: dict[Tunable, list[tuple[Partition, TuningSizes]]] = {}
        for each in _with_bodies(assignment):
            sizes = _sizes_for(each.graph, given)
            for backend, partition in each.partitions():
                if isinstance(backend, Tunable):
                    work.setdefault(backend, []).append((partition, sizes))
        layers = []
        for tunable, partitions in work.items():
            start = monotonic()
            layers += tunable.tune(partitions, self.seconds, self.show_progress)
            self.seconds -= monotonic() - start
        return layers


def _with_bodies(assignment: Assignment) -> Iterator[Assignment]:
    yield assignment
    for body in itertools.chain(*assignment.bodies.values()):
        yield from _with_bodies(body)


def _sizes_for(graph: Graph, given: Mapping[Symbol, int]) -> TuningSizes:
    """Guesses that fail one of the graph's checks are left out, since kernels would then read outside their buffers."""
    symbols = {symbol for port in graph.inputs for size in port.type.shape for symbol in dims.symbols_of(size)}
    symbols.update(*(measure.symbols for measure in graph.measures))
    known = {each: given[each] for each in symbols if each in given}
    values = {each: min(max(typical(each.dim), each.low), each.high) for each in symbols} | known
    sizes = Sizes(values)
    return TuningSizes(values if all(check.holds(sizes) for check in graph.checks) else known, frozenset(known))
