"""Discrete Fourier transforms of `[..., points, parts]`, where a point has a real part and maybe an imaginary one."""

from __future__ import annotations

import math

import numpy as np

from ulna.errors import ModelError, UnsupportedError
from ulna.ir import dims, ops, scalar
from ulna.ir.dims import Dim
from ulna.ir.graph import Node
from ulna.ir.reference import fourier
from ulna.ir.reference.movement import numbers
from ulna.ir.scalar.dtypes import FLOAT64, Array
from ulna.ir.types import TensorType
from ulna.layers.builder import constant, emit, require_at_most, require_equal, size_scalar
from ulna.layers.nn.linear import matmul
from ulna.layers.tensor.elementwise import apply, cast, multiply, reals
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import move_axis, narrow, pad, reshape, take_ranges

_LONGEST_PRODUCT = 512
"""Up to this prime length a transform is a matrix product, with at most 4 MB of float32 weights.
A longer one is a convolution, which transforms of a length with small factors compute."""

_LONGEST_UNSPLIT = 128
"""A longer transform is split into two sets of shorter ones, if its length has factors."""

_LONGEST = 2**22
"""Its twiddle factors are constants of that length."""


def transform(x: Node, length: Dim, *, is_inverse: bool = False, is_one_sided: bool = False) -> Node:
    """Transform a signal that is cut or zero-padded to `length`. A real one has half a spectrum if `is_one_sided`."""
    parts = x.shape[-1]
    if is_one_sided:
        parts = require_equal(parts, 2 if is_inverse else 1, "numbers have {} parts where this transform takes {}")
    if not isinstance(parts, int):
        raise UnsupportedError("the last axis, which tells real from complex, must have a constant size")
    if parts not in (1, 2):
        raise ModelError(f"a number cannot have {parts} parts")
    require_at_most(1, length, "the length of a transform must be at least {}, not {}")
    length = dims.maximum(length, 1)
    spectrum = length // 2 + 1 if is_one_sided else length
    taken, given = (spectrum, (length, 2 - is_one_sided)) if is_inverse else (length, (spectrum, 2))
    fitted = pad(reals(x), [0] * x.rank, [*[0] * (x.rank - 2), taken - x.shape[-2], 0])
    fitted = reshape(fitted, (*x.shape[:-2], taken, parts))
    kind, front = {"is_inverse": is_inverse, "is_one_sided": is_one_sided}, x.shape[:-2]
    if not (isinstance(length, int) and has_kernels(length)):
        result = emit(ops.Host("fft", TensorType(fitted.dtype, (*front, *given)), kind), fitted, size_scalar(length))
    elif _factor_of(length) is None and length <= _LONGEST_PRODUCT:
        result = _as_product(fitted, length, **kind)
    else:
        whole = _mirrored(fitted, length) if is_inverse and is_one_sided else fitted
        result = _in_steps(whole, length, is_inverse=is_inverse)
        result = take_ranges(result, [0] * result.rank, [1] * result.rank, (*front, *given))
    return cast(result, x.dtype)


def has_kernels(length: int) -> bool:
    """Tell whether a transform of this length comes down to matrix products, which every backend takes."""
    return length <= _LONGEST


def _factor_of(length: int) -> int | None:
    """Return the factor nearest to the square root, or None if the transform is to stay whole."""
    factors = (each for each in range(math.isqrt(length), 1, -1) if length % each == 0)
    return next(factors, None) if length > _LONGEST_UNSPLIT else None


def _as_product(x: Node, length: int, *, is_inverse: bool, is_one_sided: bool = False) -> Node:
    """Transform by one matrix, whose rows are the transforms of the unit impulses."""
    front, (taken, parts) = x.shape[:-2], numbers(x.shape[-2:])
    impulses = np.eye(taken * parts, dtype=FLOAT64).reshape(-1, taken, parts)
    responses = fourier.transform(impulses, np.asarray(length), is_inverse=is_inverse, is_one_sided=is_one_sided)
    matrix = constant(responses.reshape(len(impulses), -1), x.dtype)
    return reshape(matmul(reshape(x, (*front, len(impulses))), matrix), (*front, *responses.shape[1:]))


def _in_steps(x: Node, length: int, *, is_inverse: bool) -> Node:
    """Transform by Cooley and Tukey's method: down the columns of a matrix, by twiddle factors, and along its rows."""
    if (columns := _factor_of(length)) is None:
        return (_as_product if length <= _LONGEST_PRODUCT else _by_chirps)(x, length, is_inverse=is_inverse)
    front, rows = x.shape[:-2], length // columns
    matrix = reshape(x, (dims.product(front), rows, columns, x.shape[-1]))
    down = _in_steps(move_axis(matrix, 1, 2), rows, is_inverse=is_inverse)
    angles = np.outer(np.arange(columns), np.arange(rows)) * ((1 if is_inverse else -1) * 2 * np.pi / length)
    turned = _times(down, np.exp(1j * angles))
    along = _in_steps(move_axis(turned, 1, 2), columns, is_inverse=is_inverse)
    return reshape(move_axis(along, 1, 2), (*front, length, 2))


def _by_chirps(x: Node, length: int, *, is_inverse: bool) -> Node:
    """Transform by Bluestein's method: multiply by a chirp, convolve with its conjugate, and multiply by it again."""
    least, places = 2 * length - 1, np.arange(length)
    padded = least + -least % (1 << least.bit_length() - 5)  # a power of two times at most 32
    chirp = np.exp((1j if is_inverse else -1j) * np.pi / length * (places * places % (2 * length)))
    kernel = np.zeros(padded, complex)
    kernel[places] = kernel[-places] = chirp.conj()
    signal = pad(_times(x, chirp), [0] * x.rank, [*[0] * (x.rank - 2), padded - length, 0])
    spectrum = _times(_in_steps(signal, padded, is_inverse=False), np.fft.fft(kernel))
    convolved = narrow(_in_steps(spectrum, padded, is_inverse=True), -2, 0, length)
    return _times(convolved, chirp / length if is_inverse else chirp)


def _times(x: Node, factors: Array) -> Node:
    """Multiply real or complex points by complex constants."""
    real, imaginary = factors.real, factors.imag
    if x.shape[-1] == 1:
        return multiply(x, constant(np.stack([real, imaginary], -1), x.dtype))
    cosines, sines = (constant(np.stack(each, -1), x.dtype) for each in ([real, real], [-imaginary, imaginary]))
    swapped = take_ranges(x, [*[0] * (x.rank - 1), 1], [*[1] * (x.rank - 1), -1], x.shape)
    return apply(lambda a, b, cosine, sine: a * cosine + b * sine, x, swapped, cosines, sines)


def _mirrored(half: Node, length: int) -> Node:
    """Complete the spectrum of a real signal. The parts that such a spectrum cannot have are dropped."""
    places = np.arange(length)
    signs = np.stack([np.ones(length), np.sign(length - 2 * places) * (places > 0)], -1)
    points = gather(half, constant(np.minimum(places, length - places)), -2)
    return apply(lambda x, sign: scalar.select(abs(sign) > 0, x * sign, 0), points, constant(signs, half.dtype))
