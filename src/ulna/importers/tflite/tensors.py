"""The tensors of one subgraph: what the file declares of each, and the node that holds its value."""

from __future__ import annotations

import math

import numpy as np

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.tflite import flatbuffer, schema, weights
from ulna.ir.graph import Node
from ulna.ir.types import Quantization, quantization_of
from ulna.layers.builder import MissingTensorError, constant
from ulna.layers.quantized import dequantize, quantize
from ulna.scalar import dtypes
from ulna.scalar.dtypes import BOOL, Array, DType, is_float, is_integer

_DTYPES: dict[str, DType] = {
    dtype.name: dtype
    for dtype in (
        *(BOOL, dtypes.INT8, dtypes.INT16, dtypes.INT32, dtypes.INT64),
        *(dtypes.UINT8, dtypes.UINT16, dtypes.UINT32, dtypes.UINT64),
        *(dtypes.FLOAT16, dtypes.FLOAT32, dtypes.FLOAT64),
        *(np.dtype(np.complex64), np.dtype(np.complex128)),
    )
}

_HIGHEST_RANK = 32
"""NumPy broadcasts no more axes."""


class Tensors:
    """Tensors go by their index in the subgraph."""

    def __init__(self, model: schema.Model, subgraph: schema.SubGraph) -> None:
        self._model, self._subgraph = model, subgraph
        self._nodes: dict[int, Node] = {}
        self._quantizations: dict[int, Quantization | None] = {}
        self._computed = {*subgraph.inputs, *(index for each in subgraph.operators for index in each.outputs)}

    # What the file declares

    def _declared(self, index: int) -> schema.Tensor:
        return flatbuffer.item(self._subgraph.tensors, index, "tensor")

    def name(self, index: int) -> str:
        return self._declared(index).name or f"tensor{index}"

    def dtype(self, index: int) -> DType:
        """Constants of fewer than 8 bits are unpacked to bytes."""
        name = self._declared(index).type
        if name in weights.PACKED_TYPES:
            if index in self._computed:
                raise UnsupportedError(f"tensors of type {name} are supported only as constants")
            return weights.PACKED_TYPES[name][0]
        if name == "bfloat16":
            return dtypes.bfloat16()
        if name not in _DTYPES:
            raise UnsupportedError(f"tensors of type {name} are not supported")
        return _DTYPES[name]

    def shape(self, index: int) -> tuple[int, ...]:
        """With some value, usually 1, for each dynamic size."""
        shape = self._declared(index).shape
        if len(shape) > _HIGHEST_RANK or min(shape, default=0) < 0:
            raise ModelError(f"tensor {self.name(index)!r} cannot have shape {list(shape[: _HIGHEST_RANK + 1])}")
        return shape

    def dynamic_shape(self, index: int) -> tuple[int | None, ...]:
        """With None for each dynamic size."""
        shape, signature = self.shape(index), self._declared(index).shape_signature
        if len(signature) != len(shape):
            return shape
        return tuple(None if mark == -1 else size for size, mark in zip(shape, signature, strict=True))

    def quantization(self, index: int) -> Quantization | None:
        if index not in self._quantizations:
            self._quantizations[index] = self._read_quantization(index)
        return self._quantizations[index]

    def _read_quantization(self, index: int) -> Quantization | None:
        """Converters leave records on floats and wide integers too, and empty ones anywhere. Those mean nothing."""
        dtype, record = self.dtype(index), self._declared(index).quantization
        if not is_integer(dtype) or dtype.itemsize > 2:
            return None
        if record.details_type != "none":
            raise UnsupportedError(f"{record.details_type} quantization is not supported")
        if not record.scale.any():
            return None
        zero_points = record.zero_point if record.zero_point.size else np.zeros(1)
        return quantization_of(record.scale, zero_points, record.quantized_dimension)

    # Values

    def stored(self, index: int) -> Node:
        """A tensor in its own type: integers, if it is quantized."""
        if index not in self._nodes:
            if index in self._computed:
                raise MissingTensorError(f"tensor {self.name(index)!r} is read before it is written")
            self._nodes[index] = constant(self._constant(index))
        return self._nodes[index]

    def real(self, index: int) -> Node:
        """The numbers that a tensor stands for: float32, if it is quantized."""
        node, quantization = self.stored(index), self.quantization(index)
        return node if quantization is None else dequantize(node, quantization)

    def write(self, index: int, node: Node) -> None:
        """Gives a tensor its value, quantizing floats if the tensor is quantized."""
        dtype, quantization = self.dtype(index), self.quantization(index)
        if quantization is not None and is_float(node.dtype):
            node = quantize(node, dtype, quantization)
        if node.dtype != dtype:
            if is_integer(dtype) and is_float(node.dtype) and self._declared(index).quantization.scale.any():
                raise UnsupportedError(f"results quantized to {dtype} are not supported")
            raise ModelError(f"the result is {node.dtype}, but the file declares it as {dtype}")
        self._nodes[index] = node

    def _constant(self, index: int) -> Array:
        tensor, dtype, shape = self._declared(index), self.dtype(index), self.shape(index)
        if tensor.is_variable:
            raise UnsupportedError("variable tensors are not supported")
        if tensor.external_buffer:
            raise UnsupportedError("weights outside the model's file are not supported")
        if math.prod(filter(None, shape)) > np.iinfo(np.intp).max // dtype.itemsize:
            raise ModelError(f"tensor {self.name(index)!r} cannot have shape {list(shape)}")
        if not tensor.sparsity.traversal_order:
            return self._elements(index, math.prod(shape)).reshape(shape)
        dense = weights.zeros_for(shape, dtype)
        places = weights.sparse_places(tensor.sparsity, shape)
        dense[places] = self._elements(index, len(places))
        return dense.reshape(shape)

    def _elements(self, index: int, count: int) -> Array:
        tensor, dtype = self._declared(index), self.dtype(index)
        _, bits = weights.PACKED_TYPES.get(tensor.type, (dtype, 8 * dtype.itemsize))
        data = self._data(tensor.buffer)
        if len(data) != (count * bits + 7) // 8:
            raise ModelError(
                f"tensor {self.name(index)!r} stores {count} of {tensor.type}, but has {len(data)} bytes of data"
            )
        if bits < 8:
            return weights.unpack(data, dtype, bits)[:count]
        array = data != 0 if dtype == BOOL else data.view(dtype)
        return array if array.flags.aligned else array.copy()

    def _data(self, number: int) -> Array:
        buffer = flatbuffer.item(self._model.buffers, number, "buffer")
        return flatbuffer.view(buffer.content, buffer.offset, buffer.size) if buffer.offset > 1 else buffer.data
