"""ONNX's element types, declared shapes and stored tensors, as NumPy's."""

from __future__ import annotations

import math
import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto, TypeProto, numpy_helper

from ulna.errors import ModelError, UnsupportedError
from ulna.scalar import dtypes
from ulna.scalar.dtypes import Array, DType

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
    TensorProto.BFLOAT16: dtypes.bfloat16(),
    TensorProto.FLOAT16: dtypes.FLOAT16,
    TensorProto.FLOAT: dtypes.FLOAT32,
    TensorProto.DOUBLE: dtypes.FLOAT64,
    TensorProto.COMPLEX64: np.dtype(np.complex64),
    TensorProto.COMPLEX128: np.dtype(np.complex128),
}


def dtype_of(code: int) -> DType:
    if code in _DTYPES:
        return _DTYPES[code]
    if code <= TensorProto.UNDEFINED:
        raise ModelError(f"{code} is no element type")
    names = {number: name.lower() for name, number in TensorProto.DataType.items()}
    raise UnsupportedError(f"tensors of type {names.get(code, code)} are not supported")


def declared_shape(declared: TypeProto) -> list[int | str | None]:
    """Files spell a dynamic size as a name, as -1, or by leaving it out. All but a name become None."""
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in declared.tensor_type.shape.dim
    ]


def array_of(tensor: TensorProto, folder: Path | None) -> Array:
    """`folder` holds the model's file, and any data that the model keeps beside it."""
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    if min(shape, default=0) < 0:
        raise ModelError(f"tensor {tensor.name!r} has the impossible shape {list(shape)}")
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            content = _external_content(tensor, math.prod(shape) * dtype.itemsize, folder)
        elif tensor.HasField("raw_data"):
            content = tensor.raw_data
        else:
            return numpy_helper.to_array(tensor)
        if dtype == dtypes.BOOL:  # kernels rely on a true value being exactly 1
            return np.frombuffer(content, dtypes.UINT8).astype(dtype).reshape(shape)
        array = np.frombuffer(content, dtype).reshape(shape)
    except ValueError as error:
        raise ModelError(f"the data of tensor {tensor.name!r} is no {dtype}{list(shape)}: {error}") from None
    return array if sys.byteorder == "little" else array.byteswap()


def _external_content(tensor: TensorProto, length: int, folder: Path | None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, offset = entries.get("location", ""), int(entries.get("offset", 0))
    where = f"tensor {tensor.name!r} is stored in {location!r}"
    if folder is None:
        raise ModelError(f"{where}, beside the model's file; load the model by its path")
    if int(entries.get("length", length)) != length:
        raise ModelError(f"{where} as {entries['length']} bytes, but needs {length}")
    try:
        path = (folder / str(location)).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise ModelError(f"{where}, which is outside the model's folder")
        if not path.is_file():
            raise ModelError(f"{where}, but {path} is no file")
        if not 0 <= offset <= path.stat().st_size - length:
            raise ModelError(f"{where}, which does not have {length} bytes at offset {offset}")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except (OSError, RuntimeError) as error:  # a loop of links is a RuntimeError before Python 3.13
        raise ModelError(f"{where}, which cannot be read: {error}") from None
