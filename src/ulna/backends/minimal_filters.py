"""Winograd's minimal filters of three taps, along one axis.

A filter and a stretch of input are both evaluated, as polynomials, at 0, at some pairs of opposite points, and at
infinity. One product at each point then gives two results for each pair, where the plain way needs three for each.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from ulna.fusion.kernels import Product
from ulna.ir import ops
from ulna.scalar.dtypes import Array

_Value = TypeVar("_Value")
Weighted: TypeAlias = Callable[[Iterable[tuple[float, _Value]]], _Value]
"""Prints the sum of factors times values, in a backend's language."""


def suitable_weights(product: Product) -> Array | None:
    """None unless they are constant, and those of a plain 3x3 convolution of stride 1."""
    op = product.op
    if not isinstance(op, ops.Conv) or op.groups != 1:
        return None
    is_plain = (op.window.size, op.window.strides, op.window.dilations) == ((3, 3), (1, 1), (1, 1))
    return product.right.array if is_plain else None


@dataclass(frozen=True)
class MinimalFilter:
    pairs: tuple[float, ...]

    @property
    def results(self) -> int:
        return 2 * len(self.pairs)

    @property
    def points(self) -> int:
        return self.results + 2

    def tap_matrix(self) -> Array:
        """`[points**2, 9]`, for both axes. It holds all the divisions, since weights are transformed only once."""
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


TWO_RESULTS = MinimalFilter((1,))
"""It only adds and subtracts, and four times its `tap_matrix` is whole numbers, so on integers it is exact."""

FOUR_RESULTS = MinimalFilter((5 / 8, 3 / 2))
"""Points nearer to reciprocals of each other than 1 and 2 are keep the factors, and so the rounding, small."""
