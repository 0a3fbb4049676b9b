"""Arm NN's batched matrix product, and the adjugate that it offers."""

from __future__ import annotations

import itertools
from typing import Literal, TypeAlias

import numpy as np

from ulna.errors import ModelError, UnsupportedError
from ulna.ir.graph import Node
from ulna.ir.scalar.dtypes import INT32
from ulna.layers.builder import constant, require_equal
from ulna.layers.nn.linear import matmul
from ulna.layers.tensor.elementwise import cast, multiply, reals
from ulna.layers.tensor.indexing import gather
from ulna.layers.tensor.movement import broadcast_to, move_axis, reshape
from ulna.layers.tensor.reduction import reduce

Form: TypeAlias = Literal["plain", "transpose", "adjoint"]
"""Arm NN's adjoint is the adjugate. What TFLite calls an adjoint is a transpose."""

_LARGEST_ADJUGATE = 12
"""The work doubles with each row."""


def batch_matmul(a: Node, b: Node, form_of_a: Form = "plain", form_of_b: Form = "plain") -> Node:
    """Multiply the matrices on the last two axes. The other axes broadcast."""
    return matmul(_in_form(a, form_of_a), _in_form(b, form_of_b))


def _in_form(x: Node, form: Form) -> Node:
    if x.rank < 2:
        raise ModelError(f"{x.type} holds no matrices")
    match form:
        case "plain":
            return x
        case "transpose":
            return move_axis(x, -1, -2)
        case "adjoint":
            return adjugate(x)
    raise ModelError(f"a matrix must be plain, transpose or adjoint, not {form!r}")


def adjugate(x: Node) -> Node:
    """The transposed cofactors of each matrix. Nothing is divided, so a singular matrix is no special case."""
    size = require_equal(x.shape[-2], x.shape[-1], "a matrix of {} rows and {} columns has no adjugate")
    if not isinstance(size, int) or not 1 <= size <= _LARGEST_ADJUGATE:
        raise UnsupportedError(f"an adjugate needs a constant size from 1 to {_LARGEST_ADJUGATE}, not {size}")
    minors = _minors(reshape(reals(x), (*x.shape[:-2], size, size)), size)
    signs = constant((-1) ** np.indices((size, size)).sum(0), minors.dtype)
    return cast(move_axis(multiply(minors, signs), -1, -2), x.dtype)


def _minors(x: Node, size: int) -> Node:
    """Compute the minors of each matrix.

    It uses Laplace's expansion, a row at a time, for each row that is left out and every set of columns at once.
    """
    determinants = broadcast_to(constant(1, x.dtype), (*x.shape[:-1], 1))
    places: dict[tuple[int, ...], int] = {(): 0}
    for row in range(size - 1):
        # In this order, the last round's sets leave out column 0, then column 1, and so on.
        sets = list(itertools.combinations(range(size), row + 1))[::-1]
        rests = [[places[columns[:i] + columns[i + 1 :]] for i in range(row + 1)] for columns in sets]
        rows = gather(x, constant([row + (row >= left_out) for left_out in range(size)], INT32), -2)
        terms = multiply(gather(rows, constant(sets, INT32), -1), gather(determinants, constant(rests, INT32), -1))
        signs = constant((-1) ** (row + np.arange(row + 1)), x.dtype)
        determinants = reduce("add", multiply(terms, signs), [-1], keep_axes=False)
        places = {columns: place for place, columns in enumerate(sets)}
    return determinants
