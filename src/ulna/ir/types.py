"""What is known of a tensor before a run."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ulna.errors import ModelError
from ulna.ir.dims import Dim, Shape, product
from ulna.ir.scalar.dtypes import FLOAT32, INT32, Array, DType


@dataclass(frozen=True)
class Quantization:
    """How integers stand for real numbers: `real = (integer - zero_point) * scale`.

    With an `axis`, `scale` and `zero_point` are tuples that hold one number for each position along it.
    """

    scale: float | tuple[float, ...]
    zero_point: int | tuple[int, ...] = 0
    axis: int | None = None


def quantization_of(scales: Array, zero_points: Array, axis: int | None = None) -> Quantization:
    """The record for these numbers, with no axis if they are the same all along it."""
    scales = np.ravel(scales).astype(FLOAT32)
    if not (scales.size and np.all((scales > 0) & np.isfinite(scales))):
        raise ModelError("a quantization scale must be positive and finite")
    scale, zero_point = scales.tolist(), np.ravel(zero_points).astype(np.int64).tolist()
    if len(set(scale)) == len(set(zero_point)) == 1:
        return Quantization(scale[0], zero_point[0])
    if axis is None or len(zero_point) not in (1, len(scale)):
        raise ModelError(f"{len(scale)} scales and {len(zero_point)} zero points do not lie along one axis")
    return Quantization(tuple(scale), tuple(zero_point * (len(scale) // len(zero_point))), axis)


def quantization_arrays(quantization: Quantization, rank: int) -> tuple[Array, Array]:
    """The float32 scales and int32 zero points, shaped to broadcast against a tensor of this rank."""
    shape = [-1 if axis == quantization.axis else 1 for axis in range(rank)]
    return np.array(quantization.scale, FLOAT32).reshape(shape), np.array(quantization.zero_point, INT32).reshape(shape)


@dataclass(frozen=True)
class TensorType:
    """A tensor's element type and shape.

    `quantization` is set on a model's ports and on what Quantize gives; other primitives see plain integers.
    """

    dtype: DType
    shape: Shape
    quantization: Quantization | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def bytes(self) -> Dim:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"
