"""Fourier transforms, and the parts of their complex results. A transform has no kernel, and runs on CpuRef."""

from __future__ import annotations

import numpy as np

from ulna.errors import ModelError
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.ir.types import TensorType
from ulna.layers.builder import emit, require_at_most
from ulna.layers.tensor import complexes
from ulna.layers.tensor.movement import pad


def rfft2d(op: Operation) -> Node:
    """Lower RFFT2D. The last two axes are first cut or padded to the transform's lengths."""
    x, lengths = op.floats(0), op.sizes(1, count=2)
    if x.rank < 2:
        raise ModelError(f"the input must have rank 2 or more, but has shape {list(x.shape)}")
    for length in lengths:
        require_at_most(1, length, "the length of a transform must be at least {}, not {}")
    growth = [length - size for length, size in zip(lengths, x.shape[-2:], strict=True)]
    x = pad(x, [0] * x.rank, [*[0] * (x.rank - 2), *growth])
    result = TensorType(np.result_type(x.dtype, np.complex64), (*x.shape[:-1], lengths[1] // 2 + 1))
    return emit(ops.Host("rfft2", result), x)


LOWERINGS: dict[str, Lowering] = {
    "COMPLEX_ABS": lambda op: complexes.magnitude(op.input(0)),
    "IMAG": lambda op: complexes.parts(op.input(0))[1],
    "REAL": lambda op: complexes.parts(op.input(0))[0],
    "RFFT2D": rfft2d,
}
