"""Discrete Fourier transforms."""

from __future__ import annotations

import numpy as np

from ulna.ir.scalar.dtypes import Array


def transform(x: Array, length: Array, *, is_inverse: bool, is_one_sided: bool) -> Array:
    """Transform `[..., points, parts]`, where a point has a real part and maybe an imaginary one."""
    points = x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]
    if is_inverse and is_one_sided:
        return np.fft.irfft(points, int(length))[..., None].astype(x.dtype)
    function = np.fft.ifft if is_inverse else np.fft.rfft if is_one_sided else np.fft.fft
    result = function(points, int(length))
    return np.stack([result.real, result.imag], -1).astype(x.dtype)


def real_transform_2d(x: Array) -> Array:
    """Return half the complex spectrum of the last two axes."""
    return np.fft.rfft2(x)
