# ruff: noqa: N802, N803
"""The type and the shape of a tensor."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator

import numpy as np

from ulna.compat.pyarmnn._errors import ArgumentTypeError, ArgumentValueError, Error, checked, integer, unsigned
from ulna.ir.scalar.dtypes import DType

# As 23.08 numbers them. 20.08 had a type of its own at 6, and so 7 and 8 for the two kinds of int8.
DataType_Float16 = 0
DataType_Float32 = 1
DataType_QAsymmU8 = 2
DataType_Signed32 = 3
DataType_Boolean = 4
DataType_QSymmS16 = 5
DataType_QSymmS8 = 6
DataType_QAsymmS8 = 7
DataType_Signed64 = 9

DTYPES: dict[int, DType] = {
    DataType_Float16: np.dtype(np.float16),
    DataType_Float32: np.dtype(np.float32),
    DataType_QAsymmU8: np.dtype(np.uint8),
    DataType_Signed32: np.dtype(np.int32),
    DataType_Boolean: np.dtype(np.bool_),
    DataType_QSymmS16: np.dtype(np.int16),
    DataType_QSymmS8: np.dtype(np.int8),
    DataType_QAsymmS8: np.dtype(np.int8),
    DataType_Signed64: np.dtype(np.int64),
}

HIGHEST_RANK = 5

_QUANTIZED = (DataType_QAsymmU8, DataType_QSymmS16, DataType_QSymmS8, DataType_QAsymmS8)


def single(value: object, what: str) -> np.float32:
    """A number as C++ would hold it in a float."""
    if not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{what} must be a number, not {value!r}")
    with np.errstate(over="ignore"):
        return np.float32(float(value))


class TensorShape:
    """A shape of one to five sizes, which can be indexed, assigned and iterated."""

    def __init__(self, sizes: tuple[int, ...]) -> None:
        if not 1 <= len(checked(sizes, tuple, "a shape")) <= HIGHEST_RANK:
            raise Error(f"a shape has from 1 to {HIGHEST_RANK} dimensions, but {sizes} has {len(sizes)}")
        self._sizes = [unsigned(int(size), "a size") for size in sizes]

    def GetNumDimensions(self) -> int:
        return len(self._sizes)

    def GetNumElements(self) -> int:
        return math.prod(self._sizes) if self._sizes else 0

    def __iter__(self) -> Iterator[int]:
        return iter(self._sizes)

    def __getitem__(self, axis: int) -> int:
        return self._sizes[self._checked(axis)]

    def __setitem__(self, axis: int, size: int) -> None:
        self._sizes[self._checked(axis)] = unsigned(size, "a size")

    def _checked(self, axis: int) -> int:
        if unsigned(axis, "an axis") >= len(self._sizes):
            raise ArgumentValueError(f"shape {self._sizes} has no axis {axis}")
        return axis

    def __repr__(self) -> str:
        sizes = ", ".join(map(str, self._sizes))
        return f"TensorShape{{Shape({sizes}), {counts_in(self)}}}"


def counts_in(shape: TensorShape) -> str:
    return f"NumDimensions: {shape.GetNumDimensions()}, NumElements: {shape.GetNumElements()}"


def _copy_of(shape: TensorShape | None) -> TensorShape:
    """Copy a shape.

    None gives the shape of an empty `TensorInfo`, which has no dimensions, and which no program can make.
    """
    copy = TensorShape.__new__(TensorShape)
    copy._sizes = [] if shape is None else list(shape)
    return copy


class TensorInfo:
    """`TensorInfo(shape, dataType[, scale, offset, isConstant])`, a copy of another, or an empty one."""

    def __init__(
        self,
        shape: TensorShape | TensorInfo | None = None,
        dataType: int | None = None,
        quantizationScale: float = 0.0,
        quantizationOffset: int = 0,
        isConstant: bool = False,
    ) -> None:
        self._shape, self._type, self._scale, self._offset = _copy_of(None), DataType_Float32, 1.0, 0
        self._is_constant = isConstant
        if isinstance(shape, TensorInfo):
            vars(self).update(vars(shape), _shape=_copy_of(shape._shape))
        elif shape is not None:
            self.SetShape(shape)
            self.SetDataType(integer(dataType, "a data type"))
            self.SetQuantizationScale(quantizationScale)
            self.SetQuantizationOffset(quantizationOffset)

    def GetShape(self) -> TensorShape:
        """Return its own shape, not a copy."""
        return self._shape

    def SetShape(self, newShape: TensorShape) -> None:
        self._shape = _copy_of(checked(newShape, TensorShape, "a shape"))

    def GetDataType(self) -> int:
        return self._type

    def SetDataType(self, type: int) -> None:
        if integer(type, "a data type") not in DTYPES:
            raise ArgumentValueError(f"there is no data type {type}; use a constant such as DataType_QAsymmS8")
        self._type = int(type)

    def GetQuantizationScale(self) -> float:
        return self._scale

    def SetQuantizationScale(self, scale: float) -> None:
        self._scale = float(single(scale, "a scale"))

    def GetQuantizationOffset(self) -> int:
        return self._offset

    def SetQuantizationOffset(self, offset: int) -> None:
        self._offset = integer(offset, "an offset")

    def IsConstant(self) -> bool:
        return self._is_constant

    def SetConstant(self, IsConstant: bool = True) -> None:
        self._is_constant = IsConstant

    def IsQuantized(self) -> bool:
        return self._type in _QUANTIZED

    def IsTypeSpaceMatch(self, other: TensorInfo) -> bool:
        """Whether the same bits mean the same numbers in both."""
        if self._type != checked(other, TensorInfo, "the other info")._type:
            return False
        return not self.IsQuantized() or (self._scale, self._offset) == (other._scale, other._offset)

    def GetNumDimensions(self) -> int:
        return self._shape.GetNumDimensions()

    def GetNumElements(self) -> int:
        return self._shape.GetNumElements()

    def GetNumBytes(self) -> int:
        return self.GetNumElements() * DTYPES[self._type].itemsize

    def __repr__(self) -> str:
        return (
            f"TensorInfo{{DataType: {self._type}, IsQuantized: {self.IsQuantized():d}, "
            f"QuantizationScale: {self._scale:f}, QuantizationOffset: {self._offset}, "
            f"IsConstant: {self._is_constant:d}, {counts_in(self._shape)}}}"
        )
