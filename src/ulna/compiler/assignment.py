"""Gives each node to the first backend that can take it, and has the backends compile their partitions."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ulna.backend import Backend, BuildError, Executable, Partition, Placement
from ulna.backends.python import Python
from ulna.compiler.partitioning import GENERATED, partition
from ulna.errors import Error
from ulna.ir import ops
from ulna.ir.control import Control, Result
from ulna.ir.graph import Graph, Node, Source, describe
from ulna.layers.builder import refusing

_PYTHON = Python()

_SURE_TO_BUILD = frozenset(["CpuAcc", "CpuRef", _PYTHON.name])
"""The backends that never raise `BuildError`."""


class Assignment:
    """The backend of each node of a graph. Layers that no backend takes are all named in one `UnsupportedError`."""

    def __init__(
        self,
        graph: Graph,
        backends: Sequence[Backend],
        pins: Mapping[str, str] | None = None,
        *,
        has_variants: bool = False,
    ) -> None:
        """`pins` has a backend's name for some of the layers' names."""
        self.graph, self.backends, self._has_variants = graph, backends, has_variants
        nodes = (node for node in graph.nodes if not isinstance(node.op, (ops.Input, Control, Result, *GENERATED)))
        self.refusals: dict[Node, list[str]] = {node: [] for node in nodes}
        """One for each backend that was preferred to a node's own, so their number is that backend's position."""
        self._pins = {node: backend for node in self.refusals if pins and (backend := _pin_of(node, pins))}
        self._has_failed_builds = False
        self._settle()
        self.bodies = {
            node: [Assignment(body, backends, pins, has_variants=has_variants) for body in node.op.bodies]
            for node in graph.nodes
            if isinstance(node.op, Control)
        }

    @property
    def has_failed_builds(self) -> bool:
        """Whether `compile` has passed on a layer that its backend had accepted, here or in a body."""
        return self._has_failed_builds or any(body.has_failed_builds for body in itertools.chain(*self.bodies.values()))

    def backend_of(self, node: Node) -> Backend:
        return _PYTHON if isinstance(node.op, ops.Custom) else self.backends[len(self.refusals[node])]

    def partitions(self) -> list[tuple[Backend | None, Partition]]:
        of_runtime = dict.fromkeys(node for node in self.graph.nodes if isinstance(node.op, Control | Result))
        parts = partition(self.graph, {**of_runtime, **{node: self.backend_of(node) for node in self.refusals}})
        return [(backend, replace(part, has_variants=self._has_variants)) for backend, part in parts]

    def choices(self) -> Iterator[tuple[Node, Backend, list[str]]]:
        """Yield each node that a backend computes, with those in the bodies of branches and loops."""
        yield from ((node, self.backend_of(node), refusals) for node, refusals in self.refusals.items())
        for body in itertools.chain(*self.bodies.values()):
            yield from body.choices()

    def compile(self, *, is_last_use: bool = False) -> list[tuple[Partition, tuple[str, Executable] | None]]:
        """Compile each partition. Layers whose kernels fail to build pass to the next backend, for good.

        If this is the graph's last use, its constants may lose their elements.
        """
        compiled: list[tuple[Partition, tuple[str, Executable] | None]] = []
        for backend, part in self._with_expendable_constants() if is_last_use else self.partitions():
            try:
                compiled.append((part, None if backend is None else (backend.name, backend.compile(part))))
            except BuildError as error:
                self._has_failed_builds = True
                nodes = [node for node in part.nodes if node in self.refusals]
                for node in [node for node in nodes if node.sources & error.sources] or nodes:
                    self._refuse(node, str(error))
                self._settle()
                return self.compile()
        return compiled

    def _with_expendable_constants(self) -> list[tuple[Backend | None, Partition]]:
        """Mark the constants that only one partition reads, unless a body or a second attempt might read them too."""
        parts = self.partitions()
        if not all(backend and backend.name in _SURE_TO_BUILD for backend, _ in parts):
            return parts
        held = [{node.op for node in part.nodes if isinstance(node.op, ops.Const)} for _, part in parts]
        readers = Counter[ops.Op](itertools.chain(*held, (node.op for node in self.graph.roots)))
        return [
            (backend, replace(part, expendable=tuple(each for each in constants if readers[each] == 1)))
            for (backend, part), constants in zip(parts, held, strict=True)
        ]

    def placement(self) -> tuple[Placement, ...]:
        by_layer: defaultdict[Source, list[tuple[Backend, list[str]]]] = defaultdict(list)
        for node, backend, refusals in self.choices():
            for source in node.sources:
                by_layer[source].append((backend, refusals))

        def placed(layer: Source) -> Placement:
            backends = tuple(dict.fromkeys(backend.name for backend, _ in by_layer[layer]))
            reasons = "; ".join(dict.fromkeys(each for _, refusals in by_layer[layer] for each in refusals))
            if _PYTHON.name in backends:
                reasons = "; ".join(filter(None, ["its function is given in operators", reasons]))
            reasons = reasons or ("first choice" if backends else "folded away")
            return Placement(layer.name, layer.op, backends, reasons, layer.outputs)

        return tuple(map(placed, self.graph.layers))

    def _objection(self, backend: Backend, node: Node) -> str | None:
        pin = self._pins.get(node, backend.name)
        return backend.validate(node) if pin == backend.name else f"the layer is pinned to {pin}"

    def _refuse(self, node: Node, reason: str) -> None:
        self.refusals[node].append(f"{self.backend_of(node).name}: {reason}")

    def _settle(self) -> None:
        """Moves each node down the list until a backend takes it."""
        homeless: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for node, refusals in self.refusals.items():
            while len(refusals) < len(self.backends) and (reason := self._objection(self.backend_of(node), node)):
                self._refuse(node, reason)
            if len(refusals) == len(self.backends):
                for source in sorted(node.sources) or [Source(0, "", type(node.op).__name__)]:
                    names = homeless[source.op, ", ".join(refusals)]
                    names += [] if source.name in names else [source.name]
        if homeless:
            raise refusing("no listed backend can run these layers (CpuRef can)", homeless)
        if self._return_islands():
            self._settle()

    def _return_islands(self) -> bool:
        """Passes on the partitions that are not worth their copies, if later backends can take them whole."""
        if len({len(refusals) for refusals in self.refusals.values()}) < 2:
            return False
        has_returned = False
        for backend, part in self.partitions():
            if backend is None or backend is _PYTHON:
                continue
            nodes, later = (
                [node for node in part.nodes if node in self.refusals],
                self.backends[self.backends.index(backend) + 1 :],
            )
            reason = backend.validate_island(part)
            if reason and all(any(self._objection(other, node) is None for other in later) for node in nodes):
                has_returned = True
                for node in nodes:
                    self._refuse(node, reason)
        return has_returned


def _pin_of(node: Node, pins: Mapping[str, str]) -> str | None:
    pinned = [source for source in node.sources if source.name in pins]
    if pinned and isinstance(node.op, ops.Custom):
        raise Error(f"{describe(pinned)} cannot be pinned: its function is given in operators, and runs in Python")
    if len({pins[source.name] for source in pinned}) > 1:
        raise Error(f"{describe(pinned)} are computed as one, so they cannot be pinned to different backends")
    return pins[pinned[0].name] if pinned else None
