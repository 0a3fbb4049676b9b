"""Turns a compiled model into bytes, and back. Its arrays come back as views of those bytes, not as copies.

The layout is the length of an index, the index, and then the pieces that it lists: a pickle, and each array.
The pickle is Ulna's own, from the user's private cache, and may name only the records in `_ALLOWED`.
"""

from __future__ import annotations

import io
import pickle
import struct
from typing import Any

import numpy as np

from ulna.cache import Part
from ulna.ir.scalar.dtypes import UINT8, Array, DType, bfloat16, is_bfloat16

_ALIGNMENT = 128
"""As much as any backend asks of its weights."""

_ALLOWED = {
    "ulna.backend": {"Placement", "Step"},
    "ulna.native.jit": {"Library"},
    "ulna.backends.cpu_acc.execution.workload": {"CpuWorkload"},
    "ulna.backends.gpu_acc.opencl.programs": {"Program", "_thawed"},
    "ulna.backends.gpu_acc.opencl.device": {"Device", "Limits", "_reopened"},
    "ulna.backends.gpu_acc.opencl.launches": {"Grid"},
    "ulna.backends.gpu_acc.execution.overlap": {"SplitWorkload", "_Split"},
    "ulna.backends.gpu_acc.execution.workload": {"GpuWorkload", "_Launch"},
    "ulna.ir.dims": {"Formula", "Symbol", "Call"},
    "ulna.ir.checks": {"IndexCheck"},
    "ulna.importers.model_file": {"Attachment"},
    "ulna.ir.control": {"Result"},
    "ulna.ir.graph": {"Check", "Source"},
    "ulna.ir.ops": {"Const", "DimValue", "Iota"},
    "ulna.ir.types": {"Quantization", "TensorType"},
    "ulna.limits": {"Limits"},
    "ulna.compiled.model": {"Compiled"},
    "ulna.runtime.control": {"Branch", "Loop"},
    "ulna.runtime.feeds": {"Inputs", "Ports", "TensorInfo"},
    "ulna.runtime.freezing": {"_array", "_dtype", "_number"},
    "ulna.runtime.plan": {"Plan", "_Leg"},
    "ulna.runtime.stages": {"Choose", "Compute", "Generate", "Pick"},
}


def freeze(thing: object) -> list[Part]:
    """Parts to be stored end to end. Those of arrays are views, so weights are not copied."""
    stream, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    _Freezer(stream, protocol=5, buffer_callback=buffers.append).dump(thing)
    pieces = [stream.getbuffer(), *(buffer.raw() for buffer in buffers)]
    index = struct.pack(f"<{1 + len(pieces)}Q", len(pieces), *map(len, pieces))
    unpadded: list[Part] = [index, *pieces]
    return [part for piece in unpadded for part in (piece, bytes(-len(piece) % _ALIGNMENT))]


def thaw(content: memoryview) -> Any:
    (count,) = struct.unpack_from("<Q", content)
    pieces, end = [], 8 * (1 + count)
    for size in struct.unpack_from(f"<{count}Q", content, 8):
        start = end + -end % _ALIGNMENT
        end = start + size
        pieces.append(content[start:end])
    return _Thawer(io.BytesIO(pieces[0]), buffers=pieces[1:]).load()


class _Freezer(pickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        """NumPy's own pickles call functions that can build any object."""
        if isinstance(thing, np.ndarray):
            flat = np.ascontiguousarray(thing).reshape(-1).view(UINT8)
            return _array, (pickle.PickleBuffer(flat.data), thing.dtype, thing.shape)
        if isinstance(thing, np.generic):
            return _number, (thing.tobytes(), thing.dtype)
        if isinstance(thing, np.dtype):
            return _dtype, ("bfloat16" if is_bfloat16(thing) else thing.str,)
        named = thing if hasattr(thing, "__qualname__") else type(thing)
        _require_allowed(named.__module__, named.__qualname__)
        return NotImplemented


class _Thawer(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        _require_allowed(module, name)
        return super().find_class(module, name)


def _require_allowed(module: str, name: str) -> None:
    if name not in _ALLOWED.get(module, ()):
        raise pickle.PickleError(f"{module}.{name} is no part of a compiled model")


def _array(buffer: memoryview, dtype: DType, shape: tuple[int, ...]) -> Array:
    return np.frombuffer(buffer, dtype).reshape(shape)


def _number(content: bytes, dtype: DType) -> Any:
    return np.frombuffer(content, dtype)[0]


def _dtype(name: str) -> DType:
    return bfloat16() if name == "bfloat16" else np.dtype(name)
