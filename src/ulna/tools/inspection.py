"""For `ulna inspect`: all that can be told of a model without compiling it, and as much as can be if it is refused."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from ulna import limits
from ulna.backend import Backend, Placement, traits_of
from ulna.backends import open_backends
from ulna.compiled.model import TensorInfo
from ulna.compiler import costs
from ulna.compiler.assignment import Assignment
from ulna.compiler.importing import read_guessing
from ulna.compiler.pipeline import optimize
from ulna.errors import Error, InputError, ModelError, Refusal, UnsupportedError
from ulna.importers import formats
from ulna.importers.model_file import ModelFile
from ulna.importers.outline import Outline, PortOutline
from ulna.importers.request import Request
from ulna.ir.checks import require_checks
from ulna.ir.control import Control
from ulna.ir.graph import Graph, Port
from ulna.layers.ranks import UnknownRankError
from ulna.runtime.feeds import Inputs, Ports
from ulna.runtime.options import Options

_Shaper: TypeAlias = Callable[[Sequence[TensorInfo]], Sequence[TensorInfo]]
"""Gives a model's inputs with whatever sizes have been chosen for them."""


@dataclass
class Inspection:
    """What `inspect` found. None stands for what cannot be told."""

    outline: Outline
    """Its ports are as the importer found them, if it got so far."""
    file_bytes: int = 0
    shapes: dict[str, tuple[int | None, ...] | None] = field(default_factory=dict)
    """The inputs that the next two are for."""
    multiply_adds: int | None = None
    memory_bytes: int | None = None
    placement: Sequence[Placement] | None = None
    refusals: Sequence[Refusal] = ()
    error: Error | None = None
    """What `load` would raise."""


def inspect(model: object, options: Options, shaped: _Shaper) -> Inspection:
    backends = open_backends(
        options.backend_names, options.thread_count, options.opencl_device, precision=options.precision
    )
    file, allowed = ModelFile(model), options.limits_in_force
    with limits.applied(allowed):
        outline = _outline_of(file, options.signature)
    if outline is None:
        file.read()
        raise AssertionError("the importer says what else the file is")
    found = Inspection(outline)
    request = replace(options.request, signature=outline.signature if options.signature is None else options.signature)
    try:
        with limits.applied(allowed):
            _fill_in(found, file, request, backends, shaped)
    except UnsupportedError as error:
        found.error = error
        with limits.applied(allowed):
            graph = error.rest and optimize(error.rest())
        found.refusals = [*dict.fromkeys([*error.refusals, *found.refusals, *sorted(_homeless(graph, backends))])]
    except ModelError as error:
        found.error = error
    found.file_bytes = file.size + sum(each.size for each in file.attachments or ())
    return found


def _outline_of(file: ModelFile, signature: str | None) -> Outline | None:
    document = formats.parse(io.BytesIO(file.whole()[0]))
    return document.outline(signature) if document else None


def _fill_in(
    found: Inspection, file: ModelFile, request: Request, backends: Sequence[Backend], shaped: _Shaper
) -> None:
    graph: Graph | None
    try:
        graph = read_guessing(file, request)
    except UnknownRankError as declared:
        infos = shaped(Inputs(declared.inputs).infos)
        found.shapes = {info.name: _known_sizes(info) if info.has_rank else None for info in infos}
        if not all(info.has_rank for info in infos):
            return
        request, graph = replace(request, shapes=tuple(map(_known_sizes, infos))), None
    else:
        inputs, outputs = Ports("input", graph.required_inputs).infos, _shown(graph.outputs, graph)
        found.outline = found.outline._replace(inputs=[*map(_outline, inputs)], outputs=[*map(_outline, outputs)])
        infos = shaped(inputs)
        found.shapes = {info.name: _known_sizes(info) for info in infos}
    shapes = tuple(map(_known_sizes, infos))
    try:
        if graph is None or graph.guesses:
            graph = read_guessing(file, request, (), shapes)
        sizes = costs.sizes_for(graph, (*shapes, *(array.shape for array in graph.implicit_feeds)))
        require_checks(graph.checks, sizes)
    except (ModelError, InputError) as error:
        raise InputError(f"the model cannot take these shapes: {error}") from None
    graph = optimize(graph, traits_of(backends))
    found.multiply_adds = costs.multiply_adds(graph, sizes)
    try:
        assignment = Assignment(graph, backends)
    except UnsupportedError:
        found.refusals = [*_homeless(graph, backends)]
        raise
    found.placement, found.memory_bytes = assignment.placement(), costs.planned_bytes(assignment, sizes)
    limits.require("memory_bytes", found.memory_bytes or 0, "a run needs {} bytes of memory")


def _shown(ports: Sequence[Port], graph: Graph) -> Sequence[TensorInfo]:
    return Ports("port", ports[: len(ports) - len(graph.initial_state)]).infos


def _outline(info: TensorInfo) -> PortOutline:
    return PortOutline(info.name, str(info.dtype), info.shape, info.quantization)


def _known_sizes(info: TensorInfo) -> tuple[int | None, ...]:
    """Return an input's fixed sizes. A dynamic first size is taken for a batch of 1."""
    return tuple(size if isinstance(size, int) else None if axis else 1 for axis, size in enumerate(info.shape))


def _homeless(graph: Graph | None, backends: Sequence[Backend]) -> Iterator[Refusal]:
    """Yield a refusal for each layer that no backend takes.

    An assignment stops at the first graph that has any, so each body of a branch or a loop is tried too.
    """
    if graph is None:
        return
    try:
        Assignment(graph, backends)
    except UnsupportedError as error:
        yield from error.refusals
        for body in (body for node in graph.nodes if isinstance(node.op, Control) for body in node.op.bodies):
            yield from _homeless(body, backends)
