"""From the bytes of an ONNX file to a graph: the ports, and the walk over the nodes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

from ulna.errors import ModelError, UnsupportedError
from ulna.importers import Shapes
from ulna.importers.onnx.functions import function_for, inlined
from ulna.importers.onnx.layer import Layer, Lowering
from ulna.importers.onnx.operators import DOMAINS
from ulna.importers.onnx.scope import Scope, domain_of
from ulna.importers.onnx.tensors import declared_shape, dtype_of
from ulna.ir.graph import Graph, Node, Port
from ulna.layers.builder import Builder, constant, current_builder, input_port, output_port


def parse_onnx(content: bytes) -> ModelProto | None:
    """None if this is no ONNX model. The format has no magic number, and many short files parse as empty messages."""
    model = ModelProto()
    try:
        model.ParseFromString(content)
    except DecodeError:
        return None
    return model if model.ir_version > 0 and model.HasField("graph") else None


def read_onnx(model: ModelProto, folder: Path | None, shapes: Shapes | None) -> Graph:
    """`folder` is where the model's external data may be, and `shapes` replaces the declared shapes of its inputs."""
    graph = model.graph
    if not graph.output:
        raise ModelError("the model has no outputs")
    scope = Scope(model, folder)
    # Older files list their weights among the inputs.
    declared = [value for value in graph.input if not scope.is_initializer(value.name)]
    inputs = []
    with Builder() as builder:
        for position, value in enumerate(declared):
            with builder.port(value.name):
                inputs.append(_input_port(value, None if shapes is None else shapes[position]))
                scope.define(value.name, inputs[-1].node)
        _lower_nodes(graph.node, scope)
        builder.raise_refusals()
        return builder.finish(inputs, [_output_port(value, scope[value.name]) for value in graph.output])


def _input_port(value: ValueInfoProto, shape: Sequence[int] | None) -> Port:
    kind = value.type.WhichOneof("value")
    if kind is None:
        raise ModelError("it has no type")
    if kind != "tensor_type":
        raise UnsupportedError(f"only tensors are supported, not a {kind.removesuffix('_type').replace('_', ' ')}")
    dtype = dtype_of(value.type.tensor_type.elem_type)
    if shape is None and not value.type.tensor_type.HasField("shape"):
        raise UnsupportedError("an input must declare its rank")
    return input_port(value.name, dtype, declared_shape(value.type) if shape is None else shape)


def _output_port(value: ValueInfoProto, node: Node) -> Port:
    """Only the labels are taken from the file, since exporters often leave stale sizes there."""
    labels = [dim if isinstance(dim, str) else None for dim in declared_shape(value.type)]
    return output_port(value.name, node, labels=labels)


def _lower_nodes(nodes: Iterable[NodeProto], scope: Scope) -> None:
    """The nodes of a function are no layers of their own: they count as the layer that calls it."""
    for node in nodes:
        domain = domain_of(node.domain)
        name, op = (
            node.name or next(filter(None, node.output), ""),
            f"{domain}.{node.op_type}" if domain else node.op_type,
        )
        with (
            _inside_function(str(op))
            if scope.is_in_function
            else current_builder().layer(str(name), str(op), (name, op, *node.output))
        ):
            _define_outputs(node.output, _lower_node(node, domain, scope), scope)


@contextlib.contextmanager
def _inside_function(op: str) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(f"it is made with {op}: {error}") from None


def _lower_node(node: NodeProto, domain: str, scope: Scope) -> Sequence[Node]:
    # The operator is looked up first, so that it is listed even if its inputs come from a refused layer.
    has_lowering = domain in DOMAINS and node.op_type in DOMAINS[domain].lowerings
    function = None if has_lowering else function_for(node, scope)
    if function is not None:
        nodes, inner = inlined(function, node, scope)
        _lower_nodes(nodes, inner)
        return [
            inner[name] if wanted else constant(0) for name, wanted in zip(function.output, node.output, strict=False)
        ]
    lowering = _lowering_of(domain, node.op_type, scope)
    layer = Layer(node, scope, _lower_body)
    results = lowering(layer)
    layer.refuse_unread()
    return [results] if isinstance(results, Node) else results


def _lower_body(graph: GraphProto, outer: Scope, *inputs: Node) -> list[Node]:
    scope = outer.for_body(graph)
    names = [value.name for value in graph.input if not scope.is_initializer(value.name)]
    if len(names) != len(inputs):
        raise ModelError(f"a body takes {len(names)} inputs, but is given {len(inputs)}")
    for name, node in zip(names, inputs, strict=True):
        scope.define(name, node)
    _lower_nodes(graph.node, scope)
    return [scope[value.name] for value in graph.output]


def _lowering_of(name: str, op: str, scope: Scope) -> Lowering:
    domain = DOMAINS.get(name)
    if domain is None or op not in domain.lowerings:
        raise UnsupportedError("this operator is not supported")
    if name not in scope.opsets:
        raise ModelError(f"the model does not say which opset of {name or 'ai.onnx'} it uses")
    if scope.opsets[name] not in domain.opsets:
        first, last = domain.opsets[0], domain.opsets[-1]
        raise UnsupportedError(f"opset {scope.opsets[name]} is not supported, only {first} to {last}")
    return domain.lowerings[op]


def _define_outputs(names: Sequence[str], results: Sequence[Node], scope: Scope) -> None:
    for position, name in enumerate(names):
        if not name:
            continue
        if position >= len(results):
            raise UnsupportedError(f"output {position} is not supported")
        scope.define(name, results[position])
