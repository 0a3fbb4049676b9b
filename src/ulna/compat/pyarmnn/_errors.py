"""Each exception is of the built-in class that PyArmNN raises, and is a `ulna.Error` too."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TypeVar

import ulna

_Kind = TypeVar("_Kind")


class ArgumentTypeError(ulna.Error, TypeError):
    pass


class ArgumentValueError(ulna.Error, ValueError):
    pass


class ArgumentOverflowError(ulna.Error, OverflowError):
    pass


class Error(ulna.Error, RuntimeError):
    """The base of the drop-in's errors. PyArmNN reports every failure of Arm NN itself as a RuntimeError."""


class ModelError(Error, ulna.ModelError):
    pass


class UnsupportedError(Error, ulna.UnsupportedError):
    pass


class InputError(Error, ulna.InputError):
    pass


class DeviceError(Error, ulna.DeviceError):
    pass


class GraphBuildingError(UnsupportedError, AttributeError):
    """Refuses a method that builds a graph. It is an AttributeError, so `hasattr` tells a program what is missing."""


_COUNTERPARTS = {
    ulna.ModelError: ModelError,
    ulna.UnsupportedError: UnsupportedError,
    ulna.InputError: InputError,
    ulna.DeviceError: DeviceError,
}


@contextlib.contextmanager
def as_runtime_errors() -> Iterator[None]:
    try:
        yield
    except ulna.Error as error:
        kind = next((ours for theirs, ours in _COUNTERPARTS.items() if isinstance(error, theirs)), Error)
        raise kind(str(error)) from None


def graph_building_error(name: str) -> GraphBuildingError:
    return GraphBuildingError(f"{name} is for building a graph, which this module cannot do; use ulna.Network")


def checked(value: object, kind: type[_Kind], what: str) -> _Kind:
    if not isinstance(value, kind):
        raise ArgumentTypeError(f"{what} must be of type {kind.__name__}, not {type(value).__name__}")
    return value


def integer(value: object, what: str) -> int:
    if not hasattr(value, "__index__"):
        raise ArgumentTypeError(f"{what} must be an integer, not {value!r}")
    return int(value.__index__())


def unsigned(value: object, what: str) -> int:
    number = integer(value, what)
    if number < 0:
        raise ArgumentOverflowError(f"{what} must be 0 or more, not {number}")
    return number
