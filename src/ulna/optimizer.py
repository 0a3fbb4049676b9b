"""From an imported graph to partitions: the order of the passes, and the choice of a backend for each node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ulna.backend import Backend, Partition
from ulna.errors import UnsupportedError
from ulna.ir import ops
from ulna.ir.graph import Graph, Node, Source, symbols_in
from ulna.ir.verifier import verify
from ulna.layers.builder import list_refusals
from ulna.passes.absorption import absorb_pads, absorb_scales
from ulna.passes.duplicates import merge_duplicates
from ulna.passes.expansion import expand_composites
from ulna.passes.quantization import sink_dequantizes
from ulna.passes.sizes import unify_sizes
from ulna.passes.tables import tabulate
from ulna.passes.transposes import sink_transposes

PASSES = (
    unify_sizes,
    sink_transposes,
    sink_dequantizes,
    expand_composites,
    tabulate,
    absorb_pads,
    absorb_scales,
    merge_duplicates,
)

GENERATED = (ops.Const, ops.DimValue, ops.Iota)
"""These depend on no data. Each partition that reads one has its own copy, and no backend is chosen for them."""


def optimize(graph: Graph) -> Graph:
    for each in PASSES:
        graph = each(graph)
    verify(graph)
    return graph


@dataclass(frozen=True)
class Placement:
    """Where one layer of the model file runs. `backends` is empty if nothing is left of it to run."""

    name: str
    op: str
    backends: tuple[str, ...]
    reason: str


@dataclass(frozen=True)
class Choice:
    """A node's backend, and why each backend that was preferred to it said no."""

    backend: Backend
    refusals: tuple[str, ...]


def assign(graph: Graph, backends: Sequence[Backend]) -> dict[Node, Choice]:
    """Gives each node to the first backend that takes it, or raises, naming every layer that none takes."""
    choices = {}
    refused: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.op, (ops.Input, *GENERATED)):
            continue
        refusals: list[str] = []
        for backend in backends:
            reason = backend.validate(node)
            if reason is None:
                choices[node] = Choice(backend, tuple(refusals))
                break
            refusals.append(f"{backend.name}: {reason}")
        else:
            for source in sorted(node.sources) or [Source(0, "", type(node.op).__name__)]:
                names = refused[source.op, ", ".join(refusals)]
                names += [] if source.name in names else [source.name]
    if refused:
        raise UnsupportedError(f"no listed backend can run these layers (CpuRef can): {list_refusals(refused)}")
    return choices


def placement_of(graph: Graph, choices: Mapping[Node, Choice]) -> tuple[Placement, ...]:
    by_layer: defaultdict[Source, list[Choice]] = defaultdict(list)
    for node, choice in choices.items():
        for source in node.sources:
            by_layer[source].append(choice)

    def placed(layer: Source) -> Placement:
        backends = tuple(dict.fromkeys(choice.backend.name for choice in by_layer[layer]))
        refusals = "; ".join(dict.fromkeys(refusal for choice in by_layer[layer] for refusal in choice.refusals))
        return Placement(layer.name, layer.op, backends, refusals or ("first choice" if backends else "folded away"))

    return tuple(map(placed, graph.layers))


def partition(graph: Graph, choices: Mapping[Node, Choice]) -> list[tuple[Backend, Partition]]:
    """Each node joins the earliest partition of its backend that can have its inputs and its sizes."""
    backends: list[Backend] = []
    members: list[list[Node]] = []
    home: dict[Node, int] = {}
    ready: dict[Node, int] = {}  # the first partition that can see a node which belongs to none
    measured_from = {symbol: measure.node for measure in graph.measures for symbol in measure.symbols}
    for node in graph.nodes:
        measured = (
            [measured_from[each] for each in symbols_in(node.op) if each in measured_from] if measured_from else []
        )
        after_sizes = [home[each] + 1 if each in home else ready[each] for each in measured]
        after_inputs = [home[each] if each in home else ready[each] for each in node.inputs]
        earliest = max(after_sizes + after_inputs, default=0)
        if node not in choices:
            ready[node] = earliest
            continue
        backend = choices[node].backend
        home[node] = next((i for i in range(earliest, len(backends)) if backends[i] is backend), len(backends))
        if home[node] == len(backends):
            backends.append(backend)
            members.append([])
        members[home[node]].append(node)

    exported = {*graph.roots, *(each for node in home for each in node.inputs if home.get(each) != home[node])}
    return [(backend, _enclosed(nodes, exported)) for backend, nodes in zip(backends, members, strict=True)]


def _enclosed(nodes: Sequence[Node], exported: set[Node]) -> Partition:
    inside = set(nodes)
    needed = dict.fromkeys(each for node in nodes for each in node.inputs if each not in inside)
    generated = [node for node in needed if isinstance(node.op, GENERATED)]
    inputs = [node for node in needed if not isinstance(node.op, GENERATED)]
    return Partition(tuple(inputs), (*generated, *nodes), tuple(node for node in nodes if node in exported))
