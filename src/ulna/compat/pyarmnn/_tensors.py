# ruff: noqa: N802
"""Tensors, which pair a `TensorInfo` with memory, and the lists of them that a run takes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Self, TypeAlias

import numpy as np

from ulna.compat.pyarmnn._errors import ArgumentTypeError, ArgumentValueError, checked
from ulna.compat.pyarmnn._types import DTYPES, DataType_Boolean, TensorInfo, TensorShape, counts_in
from ulna.ir.scalar.dtypes import Array, DType

BindingInfo: TypeAlias = tuple[int, TensorInfo]


class BaseTensor:
    def __init__(self, info: TensorInfo | None, memory: Array | None) -> None:
        self._info, self._memory = TensorInfo(info), memory

    def get_memory_area(self) -> Array | None:
        """Return the tensor's memory, or None if it was made from no arguments."""
        return self._memory

    def GetInfo(self) -> TensorInfo:
        return self._info

    def GetShape(self) -> TensorShape:
        return self._info.GetShape()

    def GetDataType(self) -> int:
        return self._info.GetDataType()

    def GetNumDimensions(self) -> int:
        return self._info.GetNumDimensions()

    def GetNumElements(self) -> int:
        return self._info.GetNumElements()

    def GetNumBytes(self) -> int:
        return self._info.GetNumBytes()

    def __copy__(self) -> Self:
        """Return a copy that has its own info, and shares the memory."""
        copy = object.__new__(type(self))
        BaseTensor.__init__(copy, self._info, self._memory)
        return copy

    def __repr__(self) -> str:
        fields = f"DataType: {self.GetDataType()}, NumBytes: {self.GetNumBytes()}, {counts_in(self.GetShape())}"
        return f"{type(self).__name__}{{{fields}}}"


class Tensor(BaseTensor):
    """An output. `Tensor(info)` has new, flat memory, and `Tensor(tensor)` shares the other's."""

    def __init__(self, source: TensorInfo | Tensor | None = None) -> None:
        if isinstance(source, TensorInfo):
            super().__init__(source, np.zeros(source.GetNumElements(), _dtype_of(source)))
        elif isinstance(source, Tensor):
            super().__init__(source._info, source._memory)
        elif source is None:
            super().__init__(None, None)
        else:
            raise ArgumentValueError(f"a Tensor is made from a TensorInfo or a Tensor, not {type(source).__name__}")


class ConstTensor(BaseTensor):
    """An input. `ConstTensor(info, array)` is a view of the array, and `ConstTensor(tensor)` of the other's memory.

    23.08 demands an info that is marked as constant, and 20.08 has no such mark, so here the tensor's own copy gets it.
    """

    def __init__(self, source: TensorInfo | BaseTensor | None = None, array: Array | None = None) -> None:
        if isinstance(source, TensorInfo) and array is not None:
            super().__init__(source, _read_only_view(source, array))
        elif isinstance(source, BaseTensor):
            super().__init__(source._info, source._memory)
        elif source is None:
            super().__init__(None, None)
        else:
            raise ArgumentValueError("a ConstTensor is made from a TensorInfo and an array, or from another tensor")
        self._info.SetConstant()


def _dtype_of(info: TensorInfo) -> DType:
    if info.GetDataType() == DataType_Boolean:
        raise ArgumentValueError("PyArmNN has no tensors of DataType_Boolean; ulna.load runs models that need them")
    return DTYPES[info.GetDataType()]


def _read_only_view(info: TensorInfo, array: Array) -> Array:
    """Return a read-only view of an array.

    Only the number of elements has to match, not the shape. The caller's own array stays writable.
    """
    dtype = _dtype_of(info)
    if checked(array, np.ndarray, "a tensor's data").dtype != dtype:
        raise ArgumentTypeError(f"the tensor takes {dtype}, but the array is {array.dtype}")
    if array.size != info.GetNumElements():
        raise ArgumentValueError(
            f"a tensor of shape {list(info.GetShape())} takes {info.GetNumElements()} elements, "
            f"but the array of shape {list(array.shape)} has {array.size}"
        )
    if not array.flags.c_contiguous:
        raise ArgumentTypeError("the array is not C-contiguous; pass it through numpy.ascontiguousarray")
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view


def memory_of(tensor: BaseTensor) -> Array:
    memory = tensor.get_memory_area()
    if memory is None:
        raise ArgumentValueError(f"a {type(tensor).__name__} that was made from no arguments has no memory")
    return memory


def make_input_tensors(
    inputs_binding_info: Sequence[BindingInfo], input_data: Sequence[Array]
) -> list[tuple[int, ConstTensor]]:
    """Pair each of a parser's input bindings with its array, for `IRuntime.EnqueueWorkload`."""
    if len(inputs_binding_info) != len(input_data):
        raise ArgumentValueError(f"there are {len(inputs_binding_info)} bindings, but {len(input_data)} arrays")
    pairs = zip(inputs_binding_info, input_data, strict=True)
    return [(binding_id, ConstTensor(info, array)) for (binding_id, info), array in pairs]


def make_output_tensors(outputs_binding_info: Iterable[BindingInfo]) -> list[tuple[int, Tensor]]:
    """New memory for each of a parser's output bindings, which `IRuntime.EnqueueWorkload` fills."""
    return [(binding_id, Tensor(info)) for binding_id, info in outputs_binding_info]


def workload_tensors_to_ndarray(workload_tensors: Iterable[tuple[int, BaseTensor]]) -> list[Array]:
    """Shaped views of the tensors' memory, which the next run into the same tensors overwrites."""
    return [memory_of(tensor).reshape(tuple(tensor.GetShape())) for _, tensor in workload_tensors]
