"""Reads TFLite models.

`flatbuffer` decodes the tables that `schema` and `options` declare. `walk` hands each operator, as an `Operation`,
to its function in `lowerings`, and keeps the results in `tensors`.
"""

from __future__ import annotations

from ulna.errors import ModelError, UnsupportedError
from ulna.importers import Shapes
from ulna.importers.tflite import flatbuffer, schema
from ulna.importers.tflite.signatures import choose_signature, port_names
from ulna.importers.tflite.tensors import Tensors
from ulna.importers.tflite.walk import lower_subgraph
from ulna.ir.graph import Graph, Port
from ulna.layers.builder import Builder, input_port, output_port


def read_tflite(content: bytes, signature: str | None, shapes: Shapes | None) -> Graph:
    """The graph's constants are views of `content`."""
    model = flatbuffer.root(content, schema.Model)
    if model.version != schema.VERSION:
        raise ModelError(f"the file says that it is version {model.version} of TFLite's format, not {schema.VERSION}")
    chosen = choose_signature(model, signature)
    subgraph = flatbuffer.item(model.subgraphs, chosen.subgraph_index, "subgraph")
    tensors = Tensors(model, subgraph)
    with Builder() as builder:
        inputs = _inputs(builder, tensors, port_names(tensors, subgraph.inputs, chosen.inputs), shapes)
        lower_subgraph(builder, model, subgraph, tensors)
        builder.raise_refusals()
        return builder.finish(inputs, _outputs(tensors, port_names(tensors, subgraph.outputs, chosen.outputs)))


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
    return [
        output_port(name, tensors.stored(index), tensors.quantization(index), aliases=[tensors.name(index)])
        for index in names
        for name in names[index]
    ]
