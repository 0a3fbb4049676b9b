"""From a TFLite model to a graph: the ports, the state, and the walk over the operators."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.request import Request, Shapes
from ulna.importers.tflite import custom, schema
from ulna.importers.tflite.signatures import choose_signature, inner_names, port_names
from ulna.importers.tflite.subgraphs import Subgraphs
from ulna.importers.tflite.tensors import Tensors
from ulna.importers.tflite.variables import StateShape, Variables
from ulna.importers.tflite.walk import Walk
from ulna.ir.graph import Graph, Port
from ulna.layers.builder import Builder, constant, input_port, output_port


def read_tflite(model: schema.Model, request: Request) -> Graph:
    """Lower a model to a graph, whose constants are views of the file's bytes."""
    if model.version != schema.VERSION:
        raise ModelError(f"the file says that it is version {model.version} of TFLite's format, not {schema.VERSION}")
    chosen, shapes = choose_signature(model, request.signature), request.shapes
    subgraphs = Subgraphs(model, chosen.subgraph_index)
    if shapes is not None:
        # The shapes of the state follow those of the inputs, if they are given.
        count = len({*subgraphs[chosen.subgraph_index].inputs, *(each.tensor_index for each in chosen.inputs)})
        if shapes[count:]:
            return _lower(subgraphs, chosen, request, shapes[count:])[0]
    state_shapes: Sequence[StateShape] = []
    while True:
        # A size of the state that a run changes becomes dynamic, and the model is lowered again.
        graph, variables = _lower(subgraphs, chosen, request, state_shapes)
        state_shapes = variables.needed_shapes()
        if state_shapes == variables.shapes():
            return graph


def _lower(
    subgraphs: Subgraphs, signature: schema.SignatureDef, request: Request, state_shapes: Sequence[StateShape]
) -> tuple[Graph, Variables]:
    main = signature.subgraph_index
    variables = Variables(subgraphs, main, state_shapes)
    walk = Walk(subgraphs, variables, custom.matched(subgraphs.model, request.operators))
    tensors = walk.new_tensors(main)
    with Builder() as builder:
        inputs = _inputs(
            builder, tensors, port_names(tensors, subgraphs[main].inputs, signature.inputs), request.shapes
        )
        for variable in subgraphs.variable_tensors(main):
            owner = walk.new_tensors(variable.subgraph)
            with builder.port(owner.name(variable.index)):
                variables.initialize(variable, constant(owner.initial_value(variable.index)))
        names = inner_names(tensors, subgraphs[main])
        walk.lower(main, tensors, names)
        builder.raise_refusals()
        outputs = _outputs(tensors, port_names(tensors, subgraphs[main].outputs, signature.outputs))
        graph = builder.finish([*inputs, *variables.inputs()], [*outputs, *variables.outputs()])
        inner = {name: functools.partial(_output, tensors, index, name) for index, name in names.items()}
        return request.applied_to(replace(graph, initial_state=tuple(variables.initial_state())), inner), variables


def _inputs(builder: Builder, tensors: Tensors, names: dict[int, list[str]], shapes: Shapes | None) -> list[Port]:
    ports = []
    for position, (index, (name, *other_names)) in enumerate(names.items()):
        try:
            dtype, quantization = tensors.dtype(index), tensors.quantization(index)
        except UnsupportedError:
            with builder.layer(name, "input"):  # to be listed with the operators that are refused
                raise
            continue
        shape = tensors.dynamic_shape(index) if shapes is None else shapes[position]
        ports.append(input_port(name, dtype, shape, quantization, [*other_names, tensors.name(index)]))
        tensors.write(index, ports[-1].node)
    return ports


def _outputs(tensors: Tensors, names: dict[int, list[str]]) -> list[Port]:
    if not names:
        raise ModelError("the model has no outputs")
    return [_output(tensors, index, name) for index in names for name in names[index]]


def _output(tensors: Tensors, index: int, name: str) -> Port:
    return output_port(name, tensors.stored(index), tensors.quantization(index), aliases=[tensors.name(index)])
