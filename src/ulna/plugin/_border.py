"""What passes between Ulna and a plug-in's code: read-only arrays go out, and whatever comes back is checked."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ulna.errors import Error, InputError
from ulna.ir.dims import Dim, Shape
from ulna.ir.scalar.dtypes import Array, DType
from ulna.plugin import Tensor


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def number_or_none(dim: Dim) -> int | None:
    return dim if isinstance(dim, int) else None


def tensor_of(dtype: DType, shape: Shape, array: Array | None = None) -> Tensor:
    return Tensor(dtype, tuple(map(number_or_none, shape)), None if array is None else read_only(array))


@contextlib.contextmanager
def blaming(culprit: str, kind: type[Error], *, keeping: type[Error] = InputError) -> Iterator[None]:
    """Raise what a plug-in raises as the cause of a `kind`, or of a `keeping` if it is one itself."""
    try:
        yield
    except Exception as error:
        message = f"{culprit} raised {type(error).__name__}: {error}"
        raise (keeping if isinstance(error, keeping) else kind)(message) from error


def listed(returned: object) -> list[Any]:
    """Return results as a list. A single one need not be in a list."""
    return list(returned) if isinstance(returned, list | tuple) else [returned]


def fault_in(results: Sequence[object], expected: Sequence[Tensor]) -> str | None:
    """Say how results differ from those expected, if they do.

    Nothing is converted or broadcast, since that would hide a mistake.
    """
    if len(results) != len(expected):
        return f"gave {len(results)} results, but must give {len(expected)}"
    for position, (result, tensor) in enumerate(zip(results, expected, strict=True)):
        if not isinstance(result, np.ndarray | np.generic):
            return f"gave {type(result).__name__} as result {position}, which must be a NumPy array"
        fits = result.ndim == len(tensor.shape) and all(
            wanted in (None, size) for size, wanted in zip(result.shape, tensor.shape, strict=True)
        )
        if not fits or result.dtype != tensor.dtype:
            found, wanted = (f"{each.dtype}{list(each.shape)}" for each in (result, tensor))
            return f"gave {found} as result {position}, which must be {wanted}"
    return None
