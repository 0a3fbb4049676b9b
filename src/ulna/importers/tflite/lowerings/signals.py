"""Fourier transforms, and the parts of their complex results."""

from __future__ import annotations

import numpy as np

from ulna.errors import ModelError
from ulna.importers.tflite.operation import Lowering, Operation
from ulna.ir import ops
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import FLOAT32
from ulna.ir.types import TensorType
from ulna.layers.builder import emit, require_at_most
from ulna.layers.tensor import complexes, fourier
from ulna.layers.tensor.movement import expand_dims, move_axis, pad, split, squeeze


def rfft2d(op: Operation) -> Node:
    """Lower RFFT2D. The last two axes are first cut or padded to the transform's lengths."""
    x, lengths = op.floats(0), op.sizes(1, count=2)
    if x.rank < 2:
        raise ModelError(f"the input must have rank 2 or more, but has shape {list(x.shape)}")
    for length in lengths:
        require_at_most(1, length, "the length of a transform must be at least {}, not {}")
    growth = [length - size for length, size in zip(lengths, x.shape[-2:], strict=True)]
    x = pad(x, [0] * x.rank, [*[0] * (x.rank - 2), *growth])
    if x.dtype == FLOAT32 and all(isinstance(length, int) and fourier.has_kernels(length) for length in lengths):
        spectra = fourier.transform(expand_dims(x, [-1]), lengths[1], is_one_sided=True)
        if lengths[0] != 1:
            spectra = move_axis(fourier.transform(move_axis(spectra, -3, -2), lengths[0]), -2, -3)
        return complexes.from_parts(*(squeeze(part, [-1]) for part in split(spectra, -1, [1, 1])))
    result = TensorType(np.result_type(x.dtype, np.complex64), (*x.shape[:-1], lengths[1] // 2 + 1))
    return emit(ops.Host("rfft2", result), x)


LOWERINGS: dict[str, Lowering] = {
    "COMPLEX_ABS": lambda op: complexes.magnitude(op.input(0)),
    "IMAG": lambda op: complexes.parts(op.input(0))[1],
    "REAL": lambda op: complexes.parts(op.input(0))[0],
    "RFFT2D": rfft2d,
}
