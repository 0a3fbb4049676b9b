"""The operators that a Host node may name: work that no loop over its result describes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ulna.ir import ops
from ulna.ir.reference import fourier, generators, selection
from ulna.ir.scalar.dtypes import Array

OPERATORS: dict[str, Callable[..., Array] | type[generators.Draws]] = {
    "ascending_order": selection.ascending_order,
    "descending_order": selection.descending_order,
    "first_occurrences": selection.first_occurrences,
    "survivors": selection.survivors,
    "suppress_softly": selection.suppress_softly,
    "fft": fourier.transform,
    "rfft2": fourier.real_transform_2d,
    "real": np.real,
    "imag": np.imag,
    "next_draw": generators.Draws,
    "philox": generators.philox,
    "recorded": lambda *, array: array,
}
"""A function takes a node's inputs, and its attributes by keyword. A generator is made from the attributes."""


def instantiate(op: ops.Host) -> Callable[..., Array]:
    """Return a function from the node's inputs to its result. A seeded generator's begins at its series' start."""
    if isinstance(op, ops.Custom):
        return op.function
    operator = OPERATORS[op.name]
    return operator(**op.attributes) if isinstance(operator, type) else functools.partial(operator, **op.attributes)


def is_random(op: ops.Op) -> bool:
    return isinstance(op, ops.Host) and isinstance(OPERATORS.get(op.name), type)


def with_fixed_draw(op: ops.Host) -> ops.Host:
    """Return a random operator that gives the same numbers whenever it is asked for the same sizes."""
    seed = op.attributes["seed"]
    return replace(op, attributes={"seed": generators.new_seed() if seed is None else seed, "repeats": True})
