"""Results that stay where they were computed."""

from __future__ import annotations

from typing import Any

import numpy as np

from ulna.backend import Handle
from ulna.ir.scalar.dtypes import Array, DType


class DeviceArray:
    """A result of `run(..., on_device=...)`. It never changes, and may feed any model, on any thread.

    It outlives the model that made it, and pickles as a NumPy array.
    """

    __slots__ = ("_handle",)

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    @property
    def shape(self) -> tuple[int, ...]:
        return self._handle.shape

    @property
    def dtype(self) -> DType:
        return self._handle.dtype

    @property
    def opencl_device(self) -> str | None:
        """The name of the device that holds it, or None if it is in the host's memory."""
        return None if isinstance(self._handle, np.ndarray) else self._handle.space.name

    def numpy(self) -> Array:
        """A copy on the host."""
        return self._handle.copy() if isinstance(self._handle, np.ndarray) else self._handle.read()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceArray reaches NumPy only as a copy")
        return np.asarray(self.numpy(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.numpy(),)

    def __repr__(self) -> str:
        return f"<ulna.DeviceArray {self.dtype}{list(self.shape)} on {self.opencl_device or 'the host'}>"


def handle_of(array: DeviceArray) -> Handle:
    return array._handle
