"""Nodes whose operator the user supplies."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ulna.errors import Error, UnsupportedError
from ulna.importers.custom import CustomLayer, CustomLowering, Declared, unmatched_operator
from ulna.importers.onnx.functions import operators_run_as_functions
from ulna.importers.onnx.messages import AttributeProto, ModelProto, NodeProto
from ulna.importers.onnx.operators import DOMAINS
from ulna.importers.onnx.scope import Scope, operator_name
from ulna.importers.onnx.tensors import array_of, declared_shape, dtype_of
from ulna.importers.onnx.values import as_tensor


def matched(model: ModelProto, operators: Mapping[str, CustomLowering]) -> dict[str, CustomLowering]:
    """Return `operators` by their full names.

    The user may leave out the domain, where only one has such an operator.
    """
    if not operators:
        return {}
    built_in = {*DOMAINS[""].lowerings, *operators_run_as_functions()}
    nodes = _with_bodies(node for graph in (model.graph, *model.functions) for node in graph.node)
    custom = {name: node.op_type for node in nodes if (name := operator_name(node)) not in built_in}
    found: dict[str, CustomLowering] = {}
    for name, lowering in operators.items():
        meant = [name] if name in custom else sorted(full for full, short in custom.items() if short == name)
        if not meant:
            raise unmatched_operator(name, is_built_in=name in built_in, custom=custom)
        if len(meant) > 1:
            raise Error(f"operators has {name!r}, which may mean {' or '.join(map(repr, meant))}; use those names")
        if meant[0] in found:
            raise Error(f"operators has {meant[0]!r} twice, with and without its domain")
        found[meant[0]] = lowering
    return found


def _with_bodies(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_bodies(attribute.g.node)


def custom_layer(node: NodeProto, scope: Scope) -> CustomLayer:
    attributes = {each.name: _plain(each, scope) for each in node.attribute}
    inputs = [as_tensor(scope[name]) if name else None for name in node.input]
    return CustomLayer(inputs, [_declared(name, scope) for name in node.output], attributes)


def _declared(name: str, scope: Scope) -> Declared:
    declared = scope.declared_type(name)
    if declared.WhichOneof("value") not in (None, "tensor_type"):
        raise UnsupportedError(f"a custom operator can give only tensors, which {name!r} is not")
    tensor = declared.tensor_type
    shape = tuple(size if isinstance(size, int) else None for size in declared_shape(declared))
    return Declared(
        dtype_of(tensor.elem_type) if tensor.elem_type else None, shape if tensor.HasField("shape") else None
    )


def _plain(attribute: AttributeProto, scope: Scope) -> Any:
    match attribute.type:
        case AttributeProto.INT | AttributeProto.FLOAT | AttributeProto.INTS | AttributeProto.FLOATS:
            from onnx import helper  # see `messages`

            return helper.get_attribute_value(attribute)
        case AttributeProto.STRING:
            return _text(attribute.s)
        case AttributeProto.STRINGS:
            return [_text(each) for each in attribute.strings]
        case AttributeProto.TENSOR:
            return array_of(attribute.t, scope.folder)
        case AttributeProto.TENSORS:
            return [array_of(each, scope.folder) for each in attribute.tensors]
    raise UnsupportedError(f"attribute {attribute.name!r} must be numbers, strings or tensors to go to a function")


def _text(content: bytes) -> str | bytes:
    """Decode a string attribute, if it is text. Files keep binary data in strings too."""
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content
