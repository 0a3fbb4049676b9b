"""Element types: NumPy's name for each, and ONNX's number and name."""

from __future__ import annotations

from typing import Any

import numpy as np

from ulna.compat.onnxruntime._errors import Unsupported
from ulna.ir.scalar.dtypes import DType

_CODES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "complex64": 14,
    "complex128": 15,
    "bfloat16": 16,
}

_NAMES = {code: name for name, code in _CODES.items()}


def code_of(dtype: DType) -> int:
    if dtype.name not in _CODES:
        raise Unsupported(f"tensors of type {dtype} are not supported, only of {', '.join(_CODES)}")
    return _CODES[dtype.name]


def dtype_of(element_type: Any) -> DType:
    """Return the type for ONNX's number, or for anything that NumPy takes for a type."""
    if isinstance(element_type, int) and element_type not in _NAMES:
        raise Unsupported(f"tensors of ONNX's type {element_type} are not supported, only of {', '.join(_CODES)}")
    return np.dtype(_NAMES[element_type] if isinstance(element_type, int) else element_type)


def tensor_type(code: int) -> str:
    """Return ONNX Runtime's name for a type, such as "tensor(float)"."""
    name = _NAMES.get(code, "undefined")
    return f"tensor({ {'float32': 'float', 'float64': 'double'}.get(name, name) })"
