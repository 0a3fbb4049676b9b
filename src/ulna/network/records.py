"""A call as plain data. Pickles hold these, so later releases must go on reading every form here."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ulna.ir.types import Quantization
from ulna.network.arguments import element_type
from ulna.network.tensor import Tensor

VERSION = 1


class LayerCall(NamedTuple):
    method: str
    arguments: Mapping[str, Any]
    """Each as `recorded` gives it. The defaults and the layer's name are among them."""
    outputs: tuple[str, ...] = ()
    """The names of the tensors that it gave."""


def recorded(value: Any) -> Any:
    """A checked argument in Python's own types, sharing nothing that the caller could change."""
    if isinstance(value, tuple):
        return tuple(map(recorded, value))
    if isinstance(value, Tensor):
        return {"tensor": value.name}
    if isinstance(value, Quantization):
        return {"quantization": (value.scale, value.zero_point, value.axis)}
    if isinstance(value, np.ndarray):
        little_endian = value.astype(value.dtype.newbyteorder("<"), copy=False)
        return {"array": (value.dtype.name, value.shape, little_endian.tobytes())}
    return value


def restored(record: Any, tensor_named: Callable[[str], Tensor]) -> Any:
    """Undoes `recorded`. An array is a read-only view of the record, so all replays share one copy."""
    match record:
        case tuple():
            return tuple(restored(each, tensor_named) for each in record)
        case {"tensor": name}:
            return tensor_named(name)
        case {"quantization": fields}:
            return Quantization(*fields)
        case {"array": (dtype, shape, data)}:
            return np.frombuffer(data, element_type(dtype)).reshape(shape)
    return record
