"""Makes a plug-in's backend into one of Ulna's own. It sees only views, and nothing that it gives is trusted."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ulna import plugin
from ulna.backend import BuildError, Partition, Span, Step
from ulna.backends.cpu_ref import product_operations
from ulna.backends.views import LayerTranslator, NoViewError
from ulna.errors import DeviceError, UnsupportedError
from ulna.ir import dims
from ulna.ir.dims import Sizes, Symbol
from ulna.ir.graph import Node, describe, symbols_in
from ulna.ir.labels import joined
from ulna.ir.scalar.dtypes import Array
from ulna.plugin._border import blaming, fault_in, listed, read_only

_REMEMBERED_SIZES = 16
"""Each has a workload of the plug-in's, which may hold a copy of the weights."""


_Compiled: TypeAlias = tuple[Callable[..., Any], Sequence[plugin.Tensor]]
"""The plug-in's workload, and the outputs that it must give."""


class Plugged:
    def __init__(self, name: str, backend: plugin.Backend) -> None:
        self.name, self.backend = name, backend

    def validate(self, node: Node) -> str | None:
        try:
            return self.objection(LayerTranslator().layers_of(node))
        except NoViewError as error:
            return f"plug-ins are not shown {error}"

    def objection(self, layers: Sequence[plugin.Layer]) -> str | None:
        for layer in layers:
            culprit = f"{self.name}.validate, given {layer.op} of {', '.join(map(repr, layer.sources))},"
            with blaming(culprit, DeviceError):
                reason: object = self.backend.validate(layer)
            if isinstance(reason, str) and reason:
                return reason
            if reason is not None:
                raise DeviceError(f"{culprit} gave {reason!r}; it must give a reason, or None to accept the layer")
        return None

    def validate_island(self, partition: Partition) -> str | None:
        return None

    def link(self, executable: PluggedWorkload) -> PluggedWorkload:
        return executable

    def compile(self, partition: Partition) -> PluggedWorkload:
        return PluggedWorkload(self, partition)


class PluggedWorkload:
    """Runs a partition through a plug-in.

    The plug-in compiles only for known sizes. Whatever a run writes is its affair, so this serves every run.
    """

    def __init__(self, owner: Plugged, partition: Partition) -> None:
        sources = frozenset().union(*(node.sources for node in partition.nodes))
        self._title = f"{owner.name}'s workload for {describe(sources)}"
        self._symbols = _symbols_of(partition)
        compile_ = functools.partial(_compile, owner, partition, self._symbols, describe(sources))
        self._compiled: Callable[[tuple[int, ...]], _Compiled]
        if self._symbols:
            self._compiled = functools.lru_cache(_REMEMBERED_SIZES)(compile_)
        else:
            try:
                compiled = compile_(())
            except UnsupportedError as error:
                raise BuildError(str(error), sources) from error
            self._compiled = lambda _: compiled  # lets go of the nodes, and so of weights that the plug-in has copied
        kernel = joined("+", dict.fromkeys(layer.op for layer in LayerTranslator().partition_of(partition).layers))
        moved = (*partition.inputs, *partition.outputs, *(node for node in partition.nodes if node.array is not None))
        traffic = sum(node.type.bytes for node in moved)
        self.steps = [Step(kernel, sources, sum(map(product_operations, partition.nodes)), traffic)]

    def working_bytes(self, sizes: Sizes) -> int:
        return 0

    def new_memory(self) -> PluggedWorkload:
        return self

    def execute(self, sizes: Sizes, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        self.time_steps(sizes, inputs, outputs)

    def time_steps(self, sizes: Sizes, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Span]:
        workload, expected = self._compiled(tuple(sizes.values[symbol] for symbol in self._symbols))
        start = time.perf_counter()
        with blaming(self._title, DeviceError):
            results = listed(workload(*map(read_only, inputs)))
        if fault := fault_in(results, expected):
            raise DeviceError(f"{self._title} {fault}")
        for output, result in zip(outputs, results, strict=True):
            output[...] = result
        return [Span(start, time.perf_counter() - start)]


def _compile(
    owner: Plugged, partition: Partition, symbols: Sequence[Symbol], layers: str, values: tuple[int, ...]
) -> _Compiled:
    view = LayerTranslator(Sizes(dict(zip(symbols, values, strict=True)))).partition_of(partition)
    if symbols and (reason := owner.objection(view.layers)):
        shapes = [list(each.shape) for each in view.inputs]
        raise UnsupportedError(f"{owner.name} cannot run {layers} on inputs of shapes {shapes}: {reason}")
    culprit = f"{owner.name}.compile, given {layers},"
    with blaming(culprit, DeviceError, keeping=UnsupportedError):
        workload = owner.backend.compile(view)
    if not callable(workload):
        raise DeviceError(f"{culprit} gave {type(workload).__name__}; it must give a function")
    return workload, view.outputs


def _symbols_of(partition: Partition) -> list[Symbol]:
    of_inputs = (dims.symbols_of(dim) for node in partition.inputs for dim in node.shape)
    return sorted(set[Symbol]().union(*of_inputs, *(symbols_in(node.op) for node in partition.nodes)))
