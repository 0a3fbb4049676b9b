"""Custom operators that the user supplies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ulna.errors import ModelError
from ulna.importers.custom import CustomLayer, CustomLowering, Declared, unmatched_operator
from ulna.importers.tflite import flexbuffer, schema
from ulna.importers.tflite.operation import Operation
from ulna.importers.tflite.operator_names import BUILTIN_NAMES
from ulna.importers.tflite.tensors import Tensors
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import FLOAT32

PREFIX = "CUSTOM:"
"""Of a custom operator's name, as `schema.OperatorCode` gives it."""


def matched(model: schema.Model, operators: Mapping[str, CustomLowering]) -> dict[str, CustomLowering]:
    """Return `operators` by their names in the walk. One that only another signature uses is no mistake."""
    custom = {code.custom_code for code in model.operator_codes if code.name.startswith(PREFIX)} if operators else ()
    for name in operators:
        if name not in custom:
            raise unmatched_operator(name, is_built_in=name in BUILTIN_NAMES.values(), custom=custom)
    return {PREFIX + name: lowering for name, lowering in operators.items()}


def custom_layer(op: Operation, operator: schema.Operator, tensors: Tensors) -> CustomLayer:
    """Describe an operator for the user's function. Like any lowering, the user's function works on real numbers."""
    inputs = [op.input(position) if op.has_input(position) else None for position in range(len(operator.inputs))]
    pairs = zip(inputs, operator.inputs, strict=True)
    is_stale = any(_is_resized(node, index, tensors) for node, index in pairs if node is not None)
    outputs = [_declared(index, tensors, is_stale=is_stale) for index in operator.outputs]
    return CustomLayer(inputs, outputs, _attributes(op.custom_options))


def _is_resized(node: Node, index: int, tensors: Tensors) -> bool:
    """Whether a size is not the one that the file declares, in which case those of the results may not be either."""
    return any(
        wanted not in (None, size) for size, wanted in zip(node.shape, tensors.dynamic_shape(index), strict=False)
    )


def _declared(index: int, tensors: Tensors, *, is_stale: bool) -> Declared:
    dtype = tensors.dtype(index) if tensors.quantization(index) is None else FLOAT32
    shape = tuple(None if is_stale else size for size in tensors.dynamic_shape(index))
    return Declared(dtype, shape if tensors.has_rank(index) else None)


def _attributes(content: bytes) -> dict[str, Any]:
    """Decode a custom operator's options.

    The format does not say what the bytes are. Converters write a FlexBuffer map, and other tools a C struct.
    """
    try:
        return flexbuffer.read_map(content)
    except ModelError:
        return {"options": content} if content else {}
