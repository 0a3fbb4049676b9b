"""Checks each argument of a call against its annotation, and brings it into one plain form."""

from __future__ import annotations

import math
import numbers
import reprlib
from collections.abc import Callable, Sequence
from types import EllipsisType, NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, Union, get_args, get_origin

import numpy as np
import numpy.typing as npt

from ulna.errors import ModelError, UnsupportedError
from ulna.ir.scalar.dtypes import DType, bfloat16, is_arithmetic
from ulna.ir.types import Quantization, quantization_of
from ulna.network.tensor import Tensor

_LARGEST_INTEGER = 2**31 - 1
"""Of a size, an axis or a stride, as in Arm NN's descriptors and in the files."""

_LARGEST_NUMBER = float(np.finfo(np.float32).max)

_BRIEF = reprlib.Repr()
_BRIEF.maxother = 80


class _MismatchError(Exception):
    """A value is not of the kind that was tried."""


class _Kind(NamedTuple):
    description: str
    convert: Callable[[Any], Any]


def checked(value: Any, annotation: Any, what: str) -> Any:
    """Check an argument, and return it in its plain form.

    Sequences become tuples, NumPy's scalars Python's, and element types their names.
    """
    kind = _kind_of(annotation)
    try:
        return kind.convert(value)
    except _MismatchError:
        raise ModelError(f"{what} must be {kind.description}, not {_BRIEF.repr(value)}") from None


def element_type(dtype: Any) -> DType:
    return bfloat16() if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype)


def for_each_axis(value: int | Sequence[int], count: int, what: str) -> tuple[int, ...]:
    """An option that may be given once for all the spatial axes."""
    values = (value,) * count if isinstance(value, int) else tuple(value)
    if len(values) != count:
        raise ModelError(f"{what} must be one number or {count}, not {list(values)}")
    return values


def _require(condition: bool) -> None:
    if not condition:
        raise _MismatchError


# Single values


def _instance(description: str, kind: type) -> _Kind:
    def convert(value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        _require(isinstance(value, kind))
        return value

    return _Kind(description, convert)


def _integer(value: Any) -> int:
    _require(isinstance(value, numbers.Integral) and not isinstance(value, bool))
    _require(abs(int(value)) <= _LARGEST_INTEGER)
    return int(value)


def _number(value: Any) -> float:
    _require(isinstance(value, numbers.Real) and not isinstance(value, bool))
    number = value.item() if isinstance(value, np.generic) else value
    _require(abs(number) <= _LARGEST_NUMBER or abs(number) == math.inf)
    return float(number)


def _text(value: Any) -> str:
    _require(isinstance(value, str) and value != "")
    return str.__str__(value)  # of a subclass, such as an enum, a pickle would name the class


def _quantization(value: Any) -> Quantization:
    _require(isinstance(value, Quantization))
    scales = checked(value.scale, float | Sequence[float], "a quantization's scale")
    zero_points = checked(value.zero_point, int | Sequence[int], "a quantization's zero point")
    axis = checked(value.axis, int | None, "a quantization's axis")
    return quantization_of(np.array(scales), np.array(zero_points), axis)


def _dtype_name(value: Any) -> str:
    _require(value is not None)  # which NumPy would take for float64
    try:
        dtype = element_type(value)
    except (TypeError, ValueError, SyntaxError):
        raise _MismatchError from None
    if not is_arithmetic(dtype.newbyteorder("=")):
        raise UnsupportedError(f"tensors of type {dtype} are not supported")
    return dtype.name


def _constant(value: Any) -> Any:
    """Check a constant operand.

    Python's numbers and lists stay so, since unlike arrays they have no type of their own.
    """
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        raise _MismatchError from None
    _require(is_arithmetic(array.dtype.newbyteorder("=")))
    is_plain = isinstance(value, int | float | list | tuple | range) and not isinstance(value, np.generic)
    return array.tolist() if is_plain else array


def _operand(value: Any) -> Any:
    return value if isinstance(value, Tensor) else _constant(value)


def _subscript(value: Any) -> tuple[Any, ...]:
    def entry(each: Any) -> Any:
        if isinstance(each, slice):
            return slice(*(None if part is None else _integer(part) for part in (each.start, each.stop, each.step)))
        return each if each is None or each is Ellipsis else _integer(each)

    return tuple(map(entry, value if isinstance(value, tuple) else [value]))


_KINDS: dict[Any, _Kind] = {
    int: _Kind("a 32-bit integer", _integer),
    float: _Kind("a number that float32 can hold", _number),
    str: _Kind("a name", _text),
    bool: _instance("True or False", bool),
    NoneType: _instance("None", NoneType),
    Tensor: _instance("a Tensor", Tensor),
    Quantization: _Kind("a ulna.Quantization", _quantization),
}

Constant: TypeAlias = Annotated[npt.ArrayLike, _Kind("an array of real numbers", _constant)]
Operand: TypeAlias = Annotated[Tensor | npt.ArrayLike, _Kind("a Tensor or an array of real numbers", _operand)]
ElementType: TypeAlias = Annotated[npt.DTypeLike, _Kind("a NumPy type, such as 'float32'", _dtype_name)]

_Entry: TypeAlias = int | slice | EllipsisType | None
Subscript: TypeAlias = Annotated[_Entry | tuple[_Entry, ...], _Kind("a subscript, such as np.s_[1:, ::2]", _subscript)]

Margins: TypeAlias = Sequence[tuple[int, int]]
"""The amounts before and after each axis."""

Padding: TypeAlias = Literal["valid", "same"] | Margins
PictureLayout: TypeAlias = Literal["NHWC", "NCHW"]
VolumeLayout: TypeAlias = Literal["NDHWC", "NCDHW"]


# Annotations that are made of others


def _kind_of(annotation: Any) -> _Kind:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        kind: _Kind = parts[1]
        return kind
    if origin is Literal:
        return _choice(parts)
    if origin in (Union, UnionType):
        return _either([_kind_of(part) for part in parts])
    if origin in (Sequence, tuple):
        return _list_of(_kind_of(parts[0]), len(parts) if origin is tuple else None)
    return _KINDS[annotation]


def _choice(words: Sequence[str]) -> _Kind:
    def convert(value: Any) -> str:
        _require(_text(value) in words)
        return _text(value)

    return _Kind(f"one of {', '.join(map(repr, words))}", convert)


def _either(kinds: Sequence[_Kind]) -> _Kind:
    def convert(value: Any) -> Any:
        for kind in kinds:
            try:
                return kind.convert(value)
            except _MismatchError:
                continue
        raise _MismatchError

    return _Kind(" or ".join(kind.description for kind in kinds), convert)


def _list_of(kind: _Kind, length: int | None) -> _Kind:
    def convert(value: Any) -> tuple[Any, ...]:
        _require(isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0))
        _require(length in (None, len(value)))
        return tuple(map(kind.convert, value))

    return _Kind(f"a list{f' of {length}' if length else ''} (each {kind.description})", convert)
