"""Winograd's minimal filters of three taps, along one axis.

A filter and a stretch of input are both evaluated, as polynomials, at 0, at some pairs of opposite points, and at
infinity. One product at each point then gives two results for each pair, where the plain way needs three for each.

Each result of a patch is rounded in proportion to the patch's *peak*: the largest magnitude among its results and
the sums that they come from. An outlier, a NaN or an overflow would therefore spoil results whose windows do not hold
it, and a window of zeros would give noise. So the templates compare each pixel of the result, by the largest of several
columns, with the peak of those columns. They compute it again by the plain method if it is under `LEAST_SHARE` of the
peak, or if the peak is not finite. `keeps_accuracy` rules out the weights for which that test is not enough.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from ulna.compiler.fusion.kernels import Product
from ulna.ir import dims, ops
from ulna.ir.dims import Shape
from ulna.ir.scalar.dtypes import FLOAT32, FLOAT64, Array, DType
from ulna.native import forks

_Value = TypeVar("_Value")
Weighted: TypeAlias = Callable[[Iterable[tuple[float, _Value]]], _Value]
"""Prints the sum of factors times values, in a backend's language."""

LEAST_SHARE = 3 / 128
"""Half the least share that a pixel of ResNet-50 or PP-OCR has on their test pictures. Errors go by its inverse."""

_WHOLE_BITS = 14
"""A column whose weights are all whole in units this many bits below the largest was not learned, even in float16."""

_WEIGHT_RANGE, _SHARE_IN_RANGE = 256, 1 / 8
"""This share of a column's weights must be within that factor of its largest. ResNet-50 needs a factor of 22."""

_SHARE_OF_CHANNELS = 7 / 8
"""A column that reads fewer at some tap has windows of its own, and the other columns say nothing of its accuracy.

The rest allows for learned weights that were rounded to zero.
"""

_CACHED_WEIGHTS = 512
"""Filters that are transformed at a time. Their float64 taps and points, 180 KB at most, then stay in cache."""


def suitable_weights(product: Product) -> Array | None:
    """Return the weights of a plain 3x3 convolution of stride 1, if they are constant, and otherwise None."""
    op = product.op
    if not isinstance(op, ops.Conv) or op.groups != 1:
        return None
    is_plain = (op.window.size, op.window.strides, op.window.dilations) == ((3, 3), (1, 1), (1, 1))
    return product.right.array if is_plain else None


def patches_of(product: Product, side: int) -> Shape:
    """Counts the images, and the square patches of results down and across each."""
    assert isinstance(product.op, ops.Conv)
    return product.left.shape[0], *(dims.ceil_div(size, side) for size in product.op.window.output)


def keeps_accuracy(weights: Array) -> bool:
    """Whether float weights suit the method: finite, with no outliers, dense, and not whole or dyadic numbers.

    Sums of small whole numbers by whole or dyadic weights are exact by the plain method, and the transforms round.
    """
    sizes = np.abs(weights, dtype=FLOAT32)
    largest = sizes.max(axis=(0, 1, 2))
    if not np.isfinite(largest).all():
        return False
    with np.errstate(under="ignore"):
        in_range = (sizes >= largest / _WEIGHT_RANGE).mean(axis=(0, 1, 2), dtype=FLOAT32)
    in_units = np.ldexp(sizes, np.maximum(_WHOLE_BITS - np.frexp(largest)[1], 0), out=sizes)
    is_whole = (in_units == np.rint(in_units)).all(axis=(0, 1, 2))
    return bool(((largest == 0) | (~is_whole & _is_dense(weights) & (in_range >= _SHARE_IN_RANGE))).all())


def _is_dense(weights: Array) -> Array:
    """Tells which columns read about all that the others do.

    One whose weights have a single sign may miss nothing, since its result says exactly whether a mask meets them.
    """
    is_read = weights != 0
    has_both_signs = (weights.min(axis=(0, 1, 2)) < 0) & (weights.max(axis=(0, 1, 2)) > 0)
    least = np.where(has_both_signs, _SHARE_OF_CHANNELS, 1) * is_read.any(axis=3).sum(axis=2)[..., None]
    return np.asarray((is_read.sum(axis=2) >= least).all(axis=(0, 1)))


@dataclass(frozen=True)
class MinimalFilter:
    pairs: tuple[float, ...]

    @property
    def results(self) -> int:
        return 2 * len(self.pairs)

    @property
    def points(self) -> int:
        return self.results + 2

    def of_weights(self, weights: Array, dtype: DType, factor: int = 1) -> Array:
        """Transforms weights along both axes, into `[points**2, channels, columns]`."""
        factors, taps = factor * self._tap_matrix(), weights.reshape(9, -1)
        matrices = np.empty((len(factors), taps.shape[1]), dtype)
        for start in range(0, taps.shape[1], _CACHED_WEIGHTS):
            chunk = slice(start, start + _CACHED_WEIGHTS)
            with forks.postponed():
                matrices[:, chunk] = factors @ taps[:, chunk].astype(FLOAT64)
        return matrices.reshape(-1, *weights.shape[2:])

    def _tap_matrix(self) -> Array:
        """Return the weights' transform along both axes, as `[points**2, 9]`.

        It holds all the divisions, since weights are transformed only once.
        """
        finite = [0, *(sign * point for point in self.pairs for sign in (1, -1))]
        rows = [np.array([1, p, p * p]) / np.prod([p - q for q in finite if q != p]) for p in finite]
        along_one = np.array([*rows, [0, 0, 1]])
        return np.kron(along_one, along_one)

    def of_inputs(self, weighted: Weighted[_Value], inputs: Sequence[_Value]) -> list[_Value]:
        whole = polyfromroots([point**2 for point in self.pairs])
        at_pairs = []
        for point in self.pairs:
            others = polyfromroots([other**2 for other in self.pairs if other != point])
            even, odd = (weighted(zip(others, inputs[start::2], strict=False)) for start in (2, 1))
            at_pairs += [weighted([(1, even), (sign * point, odd)]) for sign in (1, -1)]
        at_zero, at_infinity = (weighted(zip(whole, inputs[start::2], strict=True)) for start in (0, 1))
        return [at_zero, *at_pairs, at_infinity]

    def to_results(self, weighted: Weighted[_Value], products: Sequence[_Value]) -> list[_Value]:
        at_zero, *at_pairs, at_infinity = products
        sums, differences = (
            [weighted([(1, a), (sign, b)]) for a, b in zip(at_pairs[::2], at_pairs[1::2], strict=True)]
            for sign in (1, -1)
        )
        terms = [
            [(point**i, each) for point, each in zip(self.pairs, differences if i % 2 else sums, strict=True)]
            for i in range(self.results)
        ]
        terms[0].append((1, at_zero))
        terms[-1].append((1, at_infinity))
        return [weighted(each) for each in terms]


MIXED_POINT = 1
"""The first point of a pair. Every input that has a part in more than one result has a part in the sum there."""

TWO_RESULTS = MinimalFilter((1,))
"""It only adds and subtracts, and four times its transform of whole weights is whole, so on integers it is exact."""

FOUR_RESULTS = MinimalFilter((5 / 8, 3 / 2))
"""Points nearer to reciprocals of each other than 1 and 2 are keep the factors, and so the rounding, small."""
