"""The inputs of a trial, and the test that its result must pass."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ulna.compiler.fusion.kernels import Buffer, Kernel, parts_of
from ulna.ir import scalar
from ulna.ir.dims import Sizes
from ulna.ir.scalar.dtypes import BOOL, FLOAT32, UINT8, Array, DType, integer_limits, is_bfloat16, is_float, is_integer
from ulna.native import forks

_PERIOD = 65521
"""Random numbers repeat after this many, since a large tensor takes long to draw. No stride divides a prime."""

_WIDE_INTEGERS = 100
_TOLERANCES = {2: 5e-3, 4: 1e-4, 8: 1e-10}
"""Relative L2 errors, by a float's bytes. They leave room for Winograd's transforms and for sums in another order."""
_BFLOAT16_TOLERANCE = 2e-2
_WORST_ELEMENT = 10
"""An L2 error hides one bad element among millions, so none may be off by more tolerances than this, of the largest."""


def made_up_inputs(kernels: Sequence[Kernel], sizes: Sizes, *, is_positive: bool) -> dict[Buffer, Array]:
    """Draw the kernels' inputs, the same on every call. Floats are positive on request, for roots and logarithms."""
    generator, written = np.random.default_rng(0), {kernel.target.buffer for kernel in kernels}
    indexed = [sizes(check.data.size) for kernel in kernels for check in parts_of(kernel.expr, "checked")]
    unchecked = _unchecked_indices(kernels)

    def drawn(buffer: Buffer) -> Array:
        dtype = buffer.dtype
        if is_float(dtype):
            return generator.uniform(0.25 if is_positive else -1, 1, _PERIOD)
        if not is_integer(dtype):
            return generator.integers(0, 2 if dtype == BOOL else _WIDE_INTEGERS, _PERIOD)
        low, high = integer_limits(dtype)
        if buffer in unchecked:
            low, high = 0, 0
        elif dtype.itemsize > 2:
            low, high = (0, max(min(indexed) - 1, 0)) if indexed else (max(low, -_WIDE_INTEGERS), _WIDE_INTEGERS)
        return generator.integers(low, high, _PERIOD, endpoint=True)

    reads = dict.fromkeys(each for kernel in kernels for each in kernel.reads)
    return {
        each: np.resize(drawn(each).astype(each.dtype), sizes(each.size))
        for each in reads
        if each.array is None and each not in written
    }


def _unchecked_indices(kernels: Sequence[Kernel]) -> set[Buffer]:
    addresses = [load.args[0] for kernel in kernels for load in parts_of(kernel.expr, "load")]
    parts = scalar.walk(*addresses, stop=lambda part: part.op == "checked")
    return {part.data for part in parts if part.op == "load"}


def tolerance_of(kernels: Sequence[Kernel]) -> float:
    """Return the tolerance of the coarsest float that the kernels read or write."""
    dtypes = {each.dtype for kernel in kernels for each in (kernel.target.buffer, *kernel.reads)}
    return max(
        (_BFLOAT16_TOLERANCE if is_bfloat16(each) else _TOLERANCES[each.itemsize] for each in dtypes if is_float(each)),
        default=0.0,
    )


def poisons_of(dtype: DType) -> tuple[int, ...]:
    """List bytes to fill a target with.

    The first makes every float a NaN; an integer might rightly be either, not both.
    """
    return (0xFF,) if is_float(dtype) else (0xFF, 0x00)


def difference(found: Array, expected: Array, tolerance: float) -> str | None:
    """Say why a result does not pass, or None. `expected` has NaN only where nothing may be written."""
    if np.array_equal(found.view(UINT8), expected.view(UINT8)):
        return None
    if not is_float(expected.dtype):
        return f"{np.count_nonzero(found != expected)} of {expected.size} elements differ"
    found, expected = (each.astype(FLOAT32) if each.itemsize < 4 else each for each in (found, expected))
    is_finite = np.isfinite(expected)
    if not is_finite.all():
        if not np.array_equal(found[~is_finite], expected[~is_finite], equal_nan=True):
            return "it writes outside its target, or misses an infinity"
        found, expected = found[is_finite], expected[is_finite]
    if not np.isfinite(found).all():
        return "some elements are unwritten, NaN or infinite"
    with np.errstate(all="ignore"):
        errors, scale = found - expected, np.abs(expected).max(initial=0)
        if not errors.any():
            return None
        errors /= scale
        with forks.postponed():
            overall, worst = np.linalg.norm(errors) / np.linalg.norm(expected / scale), np.abs(errors).max()
    if overall <= tolerance and worst <= _WORST_ELEMENT * tolerance:
        return None
    return f"its relative error is {overall:.1e}, and {worst:.1e} at the worst element"
