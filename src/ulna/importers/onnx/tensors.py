"""ONNX's element types, declared shapes and stored tensors, as NumPy's."""

from __future__ import annotations

import math
import sys

import numpy as np

from ulna import limits
from ulna.errors import ModelError, UnsupportedError
from ulna.importers.onnx.external import Folder, external_content
from ulna.importers.onnx.messages import TensorProto, TypeProto
from ulna.importers.onnx.values import Narrow, NarrowType
from ulna.ir.graph import Node
from ulna.ir.packing import bit_fields
from ulna.ir.scalar import dtypes
from ulna.ir.scalar.dtypes import Array, DType
from ulna.layers.builder import constant

_DTYPES: dict[int, DType] = {
    TensorProto.BOOL: dtypes.BOOL,
    TensorProto.INT8: dtypes.INT8,
    TensorProto.INT16: dtypes.INT16,
    TensorProto.INT32: dtypes.INT32,
    TensorProto.INT64: dtypes.INT64,
    TensorProto.UINT8: dtypes.UINT8,
    TensorProto.UINT16: dtypes.UINT16,
    TensorProto.UINT32: dtypes.UINT32,
    TensorProto.UINT64: dtypes.UINT64,
    TensorProto.FLOAT16: dtypes.FLOAT16,
    TensorProto.FLOAT: dtypes.FLOAT32,
    TensorProto.DOUBLE: dtypes.FLOAT64,
    TensorProto.COMPLEX64: np.dtype(np.complex64),
    TensorProto.COMPLEX128: np.dtype(np.complex128),
}

_NARROW_TYPES = {
    each.name: each
    for each in (
        NarrowType("int2", 2, dtypes.INT8),
        NarrowType("uint2", 2, dtypes.UINT8),
        NarrowType("int4", 4, dtypes.INT8),
        NarrowType("uint4", 4, dtypes.UINT8),
        NarrowType("float4e2m1", 4, dtypes.FLOAT32),
        NarrowType("float8e4m3fn", 8, dtypes.FLOAT32),
        NarrowType("float8e4m3fnuz", 8, dtypes.FLOAT32),
        NarrowType("float8e5m2", 8, dtypes.FLOAT32),
        NarrowType("float8e5m2fnuz", 8, dtypes.FLOAT32),
        NarrowType("float8e8m0", 8, dtypes.FLOAT32),
    )
}

_NAMES = {code: name.lower() for name, code in TensorProto.DataType.items()}


def dtype_of(code: int) -> DType:
    if code in _DTYPES:
        return _DTYPES[code]
    if code == TensorProto.BFLOAT16:
        return dtypes.bfloat16()
    if code <= TensorProto.UNDEFINED:
        raise ModelError(f"{code} is no element type")
    raise UnsupportedError(f"tensors of type {_NAMES.get(code, code)} are not supported")


def narrow_type_of(code: int) -> NarrowType | None:
    return _NARROW_TYPES.get(_NAMES.get(code, ""))


def declared_shape(declared: TypeProto) -> list[int | str | None]:
    """Files spell a dynamic size as a name, as -1, or by leaving it out. All but a name become None."""
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in declared.tensor_type.shape.dim
    ]


def value_of(tensor: TensorProto, folder: Folder, raw_data: bytes | None = None) -> Node | Narrow:
    """Decode a tensor. `folder` holds any external data, and `raw_data` stands for that field if it is not set."""
    raw_data = None if tensor.HasField("raw_data") else raw_data
    narrow = narrow_type_of(tensor.data_type)
    if narrow is None:
        return constant(array_of(tensor, folder, raw_data))
    return Narrow(narrow, constant(_carried(tensor, narrow, folder, raw_data)))


def array_of(tensor: TensorProto, folder: Folder, raw_data: bytes | None = None) -> Array:
    dtype, shape = dtype_of(tensor.data_type), _shape_of(tensor)
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            content = external_content(tensor, math.prod(shape) * dtype.itemsize, folder)
        elif raw_data or tensor.HasField("raw_data"):
            content = raw_data or tensor.raw_data
        else:
            return _listed(tensor, dtype).reshape(shape)
        if dtype == dtypes.BOOL:  # kernels rely on a true value being exactly 1
            return np.frombuffer(content, dtypes.UINT8).astype(dtype).reshape(shape)
        array = np.frombuffer(content, dtype).reshape(shape)
    except ValueError as error:
        raise ModelError(f"the data of tensor {tensor.name!r} is no {dtype}{list(shape)}: {error}") from None
    return array if sys.byteorder == "little" else array.byteswap()


def _listed(tensor: TensorProto, dtype: DType) -> Array:
    """Return the elements of a tensor that lists them as numbers. Small types, halves too, are the bits of int32s."""
    if dtype.kind in "fc" and not dtypes.is_half(dtype):
        part = np.finfo(dtype).dtype
        return np.array(tensor.float_data if part == dtypes.FLOAT32 else tensor.double_data, part).view(dtype)
    if dtype == dtypes.INT64:
        return np.array(tensor.int64_data, dtype)
    if dtype in (dtypes.UINT32, dtypes.UINT64):
        return np.array(tensor.uint64_data, dtypes.UINT64).astype(dtype)
    words = np.array(tensor.int32_data, dtypes.INT32)
    return words.astype(dtypes.UINT16).view(dtype) if dtypes.is_half(dtype) else words.astype(dtype)


def _carried(tensor: TensorProto, narrow: NarrowType, folder: Folder, raw_data: bytes | None) -> Array:
    from onnx import helper  # see `messages`

    shape = _shape_of(tensor)
    count = math.prod(shape)
    length = -(-count * narrow.bits // 8)
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            content = external_content(tensor, length, folder)
        else:
            content = raw_data or tensor.raw_data or bytes(each & 0xFF for each in tensor.int32_data)
        codes = bit_fields(np.frombuffer(content, dtypes.UINT8).reshape(length), narrow.bits)[:count].reshape(shape)
    except ValueError as error:
        raise ModelError(f"the data of tensor {tensor.name!r} is no {narrow.name}{list(shape)}: {error}") from None
    meanings = np.arange(2**narrow.bits, dtype=dtypes.UINT8).view(helper.tensor_dtype_to_np_dtype(tensor.data_type))
    return np.asarray(meanings.astype(narrow.carrier)[codes])


def _shape_of(tensor: TensorProto) -> tuple[int, ...]:
    limits.require("rank", len(tensor.dims), "a tensor has {} axes")
    if min(tensor.dims, default=0) < 0:
        raise ModelError(f"tensor {tensor.name!r} has the impossible shape {list(tensor.dims)}")
    return tuple(tensor.dims)
