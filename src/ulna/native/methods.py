"""Native functions as Python methods, which take a tenth as long to call as through `ctypes`."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable
from typing import Any

from ulna.native.internals import ARRAY_DATA_OFFSET
from ulna.native.ir_builder import Function, Value

PARAMETERS = ["ptr", "ptr", "i64"]
"""Of such a function: the object that it is bound to, and its arguments with their count."""

_METH_FASTCALL = 0x80

_new_method = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _Definition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class Method:
    """It must outlive whatever `bound_to` returns, and so must the code."""

    def __init__(self, name: bytes, address: int) -> None:
        self._definition = _Definition(name, address, _METH_FASTCALL, None)

    def bound_to(self, owner: object) -> Callable[..., Any]:
        return _new_method(ctypes.addressof(self._definition), owner, None)  # type: ignore[no-any-return]


def python_api(names: Iterable[str]) -> dict[str, int]:
    """Find the addresses of functions of Python's C interface, for a library to import."""
    return {name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0 for name in names}


def data_of(code: Function, array: Value) -> Value:
    """Load the address of a NumPy array's elements."""
    return code.load(code.offset(array, "i8", ARRAY_DATA_OFFSET), "ptr")
