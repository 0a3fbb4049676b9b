"""Fourier transforms, and the parts of their complex results. These have no kernels, and run on CpuRef."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ulna.errors import ModelError, UnsupportedError
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.ir.types import TensorType
from ulna.layers.builder import emit, require_at_most
from ulna.layers.movement import pad
from ulna.scalar.dtypes import Array


def rfft2d(op: Operation) -> Node:
    """The last two axes are first cut or padded to the transform's lengths."""
    x, lengths = op.floats(0), op.sizes(1, count=2)
    if x.rank < 2:
        raise ModelError(f"the input must have rank 2 or more, but has shape {list(x.shape)}")
    for length in lengths:
        require_at_most(1, length, "the length of a transform must be at least {}, not {}")
    growth = [length - size for length, size in zip(lengths, x.shape[-2:], strict=True)]
    x = pad(x, [0] * x.rank, [*[0] * (x.rank - 2), *growth])
    result = TensorType(np.result_type(x.dtype, np.complex64), (*x.shape[:-1], lengths[1] // 2 + 1))
    return emit(ops.Host(np.fft.rfft2, result), x)


def of_complex(function: Callable[[Array], Array]) -> Lowering:
    def lower(op: Operation) -> Node:
        x = op.input(0)
        if x.dtype.kind != "c":
            raise UnsupportedError(f"only complex numbers are supported, not {x.dtype}")
        return emit(ops.Host(function, TensorType(np.finfo(x.dtype).dtype, x.shape)), x)

    return lower


LOWERINGS: dict[str, Lowering] = {
    "COMPLEX_ABS": of_complex(np.abs),
    "IMAG": of_complex(np.imag),
    "REAL": of_complex(np.real),
    "RFFT2D": rfft2d,
}
