"""From a model's source to a compiled model: importing, the passes, each node's backend, and then code."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ulna import log
from ulna.backend import Backend, Prepares, traits_of
from ulna.compiled.model import CompiledModel, Interface, Variant, info_of
from ulna.compiler.assignment import Assignment
from ulna.compiler.drawing import dot_of
from ulna.compiler.importing import ModelSource, read_guessing
from ulna.compiler.passes.decoding import for_decoding
from ulna.compiler.passes.trimming import without_later_measures
from ulna.compiler.pipeline import optimize
from ulna.compiler.planning import plan_of
from ulna.errors import Error
from ulna.importers.request import Request, Shapes, nearest_names
from ulna.ir import ops
from ulna.ir.graph import describe
from ulna.native import heap


@heap.fewer_collections()
def assign(
    source: ModelSource,
    request: Request,
    variant: Variant,
    backends: Sequence[Backend],
    pins: Mapping[str, str] | None = None,
    feed_shapes: Shapes = (),
) -> Assignment:
    """Import and optimize a model, and choose its backends. A run's `feed_shapes` may settle further guesses."""
    request = replace(request, shapes=variant.shapes, overridden=variant.overridden)
    with log.phase("importing the model"), contextlib.ExitStack() as meanwhile:
        for backend in backends:
            if isinstance(backend, Prepares):
                meanwhile.enter_context(backend.preparing())
        graph = read_guessing(source, request, variant.guesses, feed_shapes)
    if request.outputs:
        graph = without_later_measures(graph)
    names = {layer.name for layer in graph.layers}
    for name in sorted((pins or {}).keys() - names):
        raise Error(f"the model has no layer {name!r} to pin; {nearest_names(name, names)}")
    has_variants = bool(graph.guesses) or any(None in shape for shape in variant.shapes or ())
    if request.decoding:
        graph = for_decoding(graph, request.decoding)
    graph = optimize(graph, traits_of(backends, pins))
    return Assignment(graph, backends, pins, has_variants=has_variants)


@heap.fewer_collections()
def compile_model(assignment: Assignment, *, is_last_use: bool = False) -> CompiledModel:
    """Compile an assigned graph. If this is its last use, each weight is freed as soon as it is packed."""
    with log.phase("generating code"):
        # First, since a layer whose kernel does not build changes its backend.
        plan = plan_of(assignment, is_last_use=is_last_use)
    graph, placement = assignment.graph, assignment.placement()
    shown = len(graph.outputs) - graph.watched - len(graph.initial_state)
    writers = {name: layer for layer in placement for name in layer.outputs}
    interface = Interface(
        inputs=tuple(map(info_of, graph.required_inputs)),
        optional=tuple(map(info_of, graph.optional)),
        outputs=tuple(map(info_of, graph.outputs[:shown])),
        defaults=dict(graph.defaults),
        initial_state=graph.initial_state,
        watched=tuple((writers[port.name], port.name) for port in graph.outputs[shown : shown + graph.watched]),
        guesses=graph.guesses,
        placement=placement,
        slow_products=tuple(
            f"{describe(node.sources)} ({'; '.join(refusals)})"
            for node, backend, refusals in assignment.choices()
            if isinstance(node.op, ops.Product) and backend.name == "CpuRef"
        ),
        dot=dot_of(assignment),
    )
    return CompiledModel(interface, plan)
