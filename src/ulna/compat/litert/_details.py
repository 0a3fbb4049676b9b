"""A file's tensors and operators, in the dictionaries that LiteRT describes them with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from ulna.importers import flatbuffer
from ulna.importers.tflite import schema
from ulna.ir.scalar.dtypes import Array, DType, bfloat16

Details: TypeAlias = dict[str, Any]

_STAND_INS: dict[str, type[np.generic]] = {
    "string": np.bytes_,
    **dict.fromkeys(["resource", "variant"], np.object_),
    **dict.fromkeys(["int2", "int4", "float8_e4m3fn", "float8_e5m2"], np.int8),
    "uint4": np.uint8,
}
"""What LiteRT reports for the types that NumPy lacks."""


def dtype_of(tensor: schema.Tensor) -> DType:
    return bfloat16() if tensor.type == "bfloat16" else np.dtype(_STAND_INS.get(tensor.type, tensor.type))


def stored_array(model: schema.Model, tensor: schema.Tensor) -> Array | None:
    """A constant, as a read-only view of the file. None if it has no data there, or has it packed or sparse."""
    buffer = flatbuffer.item(model.buffers, tensor.buffer, "buffer")
    data = flatbuffer.view(buffer.content, buffer.offset, buffer.size) if buffer.offset > 1 else buffer.data
    if tensor.type in _STAND_INS or tensor.sparsity.traversal_order:
        return None
    dtype = dtype_of(tensor)
    return data.view(dtype).reshape(tensor.shape) if data.size == np.prod(tensor.shape) * dtype.itemsize else None


def tensor_details(
    model: schema.Model, graph: schema.SubGraph, index: int, shape: Sequence[int], compresses_zero_points: bool
) -> Details:
    """Describe a tensor as LiteRT does. `shape` is its present one."""
    tensor = graph.tensors[index]
    record = tensor.quantization
    scales, zero_points = record.scale.copy(), record.zero_point[: record.scale.size].astype(np.int32)
    whole = (float(scales[0]), int(zero_points[0])) if scales.size == zero_points.size == 1 else (0.0, 0)
    if compresses_zero_points and (zero_points == zero_points[:1]).all():
        zero_points = zero_points[:1]
    block_size = record.blockwise.block_size if record.details_type == "blockwise" else 0
    if block_size:
        scales = np.array(stored_array(model, flatbuffer.item(graph.tensors, record.blockwise.scales, "tensor")))
    return {
        "name": tensor.name,
        "index": index,
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(tensor.shape_signature or shape, np.int32),
        "dtype": dtype_of(tensor).type,
        "quantization": whole,
        "quantization_parameters": {
            "scales": scales,
            "zero_points": zero_points,
            "quantized_dimension": record.quantized_dimension if scales.size else 0,
            "block_size": block_size,
        },
        "sparsity_parameters": _sparsity_details(tensor.sparsity),
    }


def _sparsity_details(sparsity: schema.SparsityParameters) -> Details:
    if not sparsity.traversal_order:
        return {}
    return {
        "traversal_order": np.array(sparsity.traversal_order, np.int32),
        "block_map": np.array(sparsity.block_map, np.int32),
        "dim_metadata": [_level_details(level) for level in sparsity.dim_metadata],
    }


def _level_details(level: schema.DimensionMetadata) -> Details:
    if level.format == "DENSE":
        return {"format": 0, "dense_size": level.dense_size}
    segments, indices = level.segments.astype(np.int32), level.indices.astype(np.int32)
    return {"format": 1, "array_segments": segments, "array_indices": indices}


def operator_details(model: schema.Model, graph: schema.SubGraph, index: int) -> Details:
    operator = graph.operators[index]

    def types(indices: Sequence[int]) -> list[type]:
        return [dtype_of(flatbuffer.item(graph.tensors, each, "tensor")).type for each in indices if each >= 0]

    code = flatbuffer.item(model.operator_codes, operator.opcode_index, "operator code")
    return {
        "index": index,
        "op_name": code.name.removeprefix("CUSTOM:"),
        "inputs": np.array(operator.inputs, np.int32),
        "outputs": np.array(operator.outputs, np.int32),
        "operand_types": types(operator.inputs),
        "result_types": types(operator.outputs),
    }
